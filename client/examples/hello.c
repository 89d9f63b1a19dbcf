#include <muster/muster.h>
#include <stdio.h>

int main(void)
{
    muster_node *node;
    muster_comm *world;
    muster_error error;
    int32_t sum = 1;
    if (muster_node_join(NULL, &node, &error) || muster_comm_world(node, NULL, &world, &error) ||
        muster_allreduce(world, &sum, &sum, 1, MUSTER_I32, MUSTER_SUM, &error) ||
        muster_node_finish(node, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    printf("rank %d: the sum is %d\n", muster_comm_rank(world), sum);
    muster_comm_free(world);
    muster_node_free(node);
}
