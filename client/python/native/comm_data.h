/* The fields of a communicator object, which comm.c shares with its requests and methods. */
#pragma once

#include "client/python/native/cpython.h"
#include "client/python/native/node.h"

/* The GIL guards every field. */
struct comm {
    PyObject ob_base;
    muster_comm *handle;
    muster_cuda *cuda; /* Created by the first call on GPU memory. */
    struct py_node *node;
    int calls; /* Calls in progress. */
    bool is_closed;
    bool is_busy;          /* An exclusive call is in progress. */
    PyObject *requests;    /* The set of uncollected requests, which keeps their buffers alive. */
    Py_ssize_t collect_at; /* With more requests than this, ended ones are collected. */
    Py_ssize_t copying;    /* How many requests work on a copy of a strided array. */
    int completion_fd;     /* An eventfd that signals the end of a watched request, or -1. */
    PyObject *reductions;  /* The list of reductions that were added. */
    PyObject *exception;   /* What a reduction's function last raised, or NULL. */
};
