/* The thread that serves one worker. It forms a group of two with the worker, and then receives
 * requests and sends replies until the worker says goodbye or the link fails. */
#pragma once

/* The thread's function, whose argument is a struct worker_connection. Finally it moves the
 * connection to the server's `ended` list, where the acceptor joins and frees it. */
void *worker_connection_run(void *context);
