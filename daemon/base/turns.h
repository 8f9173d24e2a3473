/* Turns by tenant. A ring holds a group for each tenant that has something waiting, and the group
 * holds those things. So a tenant's share of the turns does not grow with their number. */
#ifndef BFLY_DAEMON_BASE_TURNS_H
#define BFLY_DAEMON_BASE_TURNS_H

#include "daemon/base/list.h"

/* It starts zeroed, and belongs to whoever has its ring. */
typedef struct turn_group {
    list link;
    list members;
    char gap[64]; /* the next in an array is another thread's, and so in another cache line */
} turn_group;

/* A group that had nothing waiting goes first: it is likely to want little. */
static inline void turns_add(list *ring, turn_group *group, list *member)
{
    if (!list_is_linked(&group->members))
        list_init(&group->members);
    if (!list_is_linked(&group->link))
        list_prepend(ring, &group->link);
    list_append(&group->members, member);
}

/* Accepts a member that is in no group. */
static inline void turns_remove(turn_group *group, list *member)
{
    list_remove(member);
    if (list_is_empty(&group->members))
        list_remove(&group->link);
}

static inline turn_group *turn_group_at(list *link)
{
    return CONTAINER_OF(link, turn_group, link);
}

#endif
