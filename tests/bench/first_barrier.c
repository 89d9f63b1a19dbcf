/* Waits for a line, then joins, forms the world and passes a barrier, and prints its rank. */
#include <muster/muster.h>
#include <stdio.h>

int main(void)
{
    muster_node *node;
    muster_comm *world;
    muster_error error;
    getchar();
    if (muster_node_join(NULL, &node, &error) || muster_comm_world(node, NULL, &world, &error) ||
        muster_barrier(world, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    printf("%d\n", muster_comm_rank(world));
    fflush(stdout);
    getchar();
    muster_node_finish(node, NULL);
    muster_comm_free(world);
    muster_node_free(node);
}
