#include "client/comm/hosts.h"

#include "common/base/arena.h"
#include "common/base/index.h"

bool hosts_init(struct hosts *hosts, struct mesh *mesh)
{
    if (mesh_size(mesh) == 1)
        return true;
    uint32_t *local = arena_allocate(mesh_arena(mesh), mesh_local_count(mesh), sizeof *local);
    uint32_t *leaders = arena_allocate(mesh_arena(mesh), (size_t)mesh_size(mesh), sizeof *leaders);
    if (local == NULL || leaders == NULL)
        return false;
    *hosts = (struct hosts){.local.ranks = local, .leaders.ranks = leaders};

    struct index seen = {0};
    bool is_whole = true;
    for (uint32_t rank = 0; is_whole && rank < (uint32_t)mesh_size(mesh); rank++) {
        const struct peer *peer = mesh_member(mesh, rank);
        if (peer->rank == mesh_rank(mesh)) {
            hosts->local.place = hosts->local.size;
            hosts->leaders.place = hosts->leaders.size;
        }
        if (peer->is_local)
            local[hosts->local.size++] = rank;
        if (index_find(&seen, peer->locality, 0) == NULL) {
            leaders[hosts->leaders.size++] = rank;
            is_whole = index_add(&seen, peer->locality);
        }
    }
    for (uint32_t i = 0; i < hosts->leaders.size; i++)
        index_remove(&seen, mesh_member(mesh, leaders[i])->locality);
    return is_whole;
}
