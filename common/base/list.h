/* An intrusive, counted, doubly linked list. Zeroed lists and entries are empty and unlinked. An
 * entry knows its list, so that removing it is always safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct list_entry {
    struct list_entry *next;
    struct list_entry *previous;
    struct list *list;
    void *item;
};

struct list {
    struct list_entry *first;
    struct list_entry *last;
    size_t count;
};

/* Moves the entry to the end of `list`, from whichever list held it. */
void list_append(struct list *list, struct list_entry *entry, void *item);
void list_remove(struct list_entry *entry);

/* Returns the first item, or NULL if the list is empty. */
void *list_first(const struct list *list);
/* Returns the last item, or NULL if the list is empty. */
void *list_last(const struct list *list);
/* Returns the item after this entry, or NULL at the end. */
void *list_next(const struct list_entry *entry);
/* Removes and returns the first item, or returns NULL if the list is empty. */
void *list_pop(struct list *list);

/* Loops over a list's items. The body may remove or free the current item, and no other. */
#define LIST_EACH(type, item, list, field)                                                         \
    for (type *item = list_first(list), *item##_next = NULL;                                       \
         (item) != NULL && (item##_next = list_next(&(item)->field), true); (item) = item##_next)
