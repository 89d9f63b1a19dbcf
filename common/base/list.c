#include "common/base/list.h"

void list_append(struct list *list, struct list_entry *entry, void *item)
{
    list_remove(entry);
    *entry = (struct list_entry){.previous = list->last, .list = list, .item = item};
    *(list->last != NULL ? &list->last->next : &list->first) = entry;
    list->last = entry;
    list->count++;
}

void list_remove(struct list_entry *entry)
{
    struct list *list = entry->list;
    if (list == NULL)
        return;
    *(entry->previous != NULL ? &entry->previous->next : &list->first) = entry->next;
    *(entry->next != NULL ? &entry->next->previous : &list->last) = entry->previous;
    list->count--;
    *entry = (struct list_entry){0};
}

void *list_first(const struct list *list)
{
    return list->first != NULL ? list->first->item : NULL;
}

void *list_last(const struct list *list)
{
    return list->last != NULL ? list->last->item : NULL;
}

void *list_next(const struct list_entry *entry)
{
    return entry->next != NULL ? entry->next->item : NULL;
}

void *list_pop(struct list *list)
{
    void *item = list_first(list);
    if (item != NULL)
        list_remove(list->first);
    return item;
}
