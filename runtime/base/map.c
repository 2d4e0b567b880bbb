#include "base/map.h"

#include <stddef.h>
#include <stdlib.h>

#include "base/random.h"

// One allocation holds the entry, its value and then its key.
struct map_entry {
    struct map_entry *next_in_bucket, *older, *newer;
    uint64_t hash;
    size_t value_size, key_size;
    _Alignas(max_align_t) char value[];
};

static struct map_entry *entry_of(const void *value) {
    return (struct map_entry *)((char *)value - offsetof(struct map_entry, value));
}

static uint64_t hash_key(struct map_key key) {
    // The loader picks this address anew in each run, so no file can hold keys that always collide.
    static const char seed = 0;
    uint64_t hash = random_mix((uintptr_t)&seed, key.size), word;
    const char *bytes = key.bytes;
    size_t left = key.size;
    for (; left >= sizeof word; left -= sizeof word, bytes += sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = random_mix(hash, word);
    }
    for (word = 0; left > 0; left--)
        word = word << 8 | (unsigned char)*bytes++;
    return random_mix(hash, word);
}

static struct map_entry **bucket_of(const struct map *map, uint64_t hash) {
    return &map->buckets[hash & (map->bucket_count - 1)];
}

static void *find_hashed(const struct map *map, struct map_key key, uint64_t hash) {
    struct map_entry *entry = map->count ? *bucket_of(map, hash) : NULL;
    for (; entry; entry = entry->next_in_bucket)
        if (entry->hash == hash && entry->key_size == key.size &&
            (!key.size || !memcmp(entry->value + entry->value_size, key.bytes, key.size)))
            return entry->value;
    return NULL;
}

void *map_find(const struct map *map, struct map_key key) {
    return find_hashed(map, key, hash_key(key));
}

static void add_to_bucket(struct map *map, struct map_entry *entry) {
    struct map_entry **bucket = bucket_of(map, entry->hash);
    entry->next_in_bucket = *bucket;
    *bucket = entry;
}

static bool double_buckets(struct map *map) {
    size_t count = map->bucket_count ? 2 * map->bucket_count : 16;
    struct map_entry **buckets = calloc(count, sizeof(struct map_entry *));
    if (!buckets)
        return false;
    free(map->buckets);
    map->buckets = buckets;
    map->bucket_count = count;
    for (struct map_entry *entry = map->oldest; entry; entry = entry->newer)
        add_to_bucket(map, entry);
    return true;
}

void *map_insert(struct map *map, struct map_key key, size_t value_size, bool *added) {
    uint64_t hash = hash_key(key);
    void *found = find_hashed(map, key, hash);
    if (added)
        *added = !found;
    if (found)
        return found;
    if (map->count == map->bucket_count && !double_buckets(map))
        return NULL;
    struct map_entry *entry = calloc(1, sizeof *entry + value_size + key.size + 1);
    if (!entry)
        return NULL;
    *entry = (struct map_entry){
        .older = map->newest, .hash = hash, .value_size = value_size, .key_size = key.size};
    if (key.size)
        memcpy(entry->value + value_size, key.bytes, key.size);
    add_to_bucket(map, entry);
    *(map->newest ? &map->newest->newer : &map->oldest) = entry;
    map->newest = entry;
    map->count++;
    return entry->value;
}

const char *map_key_of(const void *value) {
    return (const char *)value + entry_of(value)->value_size;
}

const char *map_intern(struct map *map, const char *text) {
    void *value = map_insert(map, text_key(text), 0, NULL);
    return value ? map_key_of(value) : NULL;
}

void *map_first(const struct map *map) {
    return map->oldest ? map->oldest->value : NULL;
}

void *map_next(const void *value) {
    struct map_entry *newer = entry_of(value)->newer;
    return newer ? newer->value : NULL;
}

void *map_last(const struct map *map) {
    return map->newest ? map->newest->value : NULL;
}

void map_remove(struct map *map, void *value) {
    struct map_entry *entry = entry_of(value), **link = bucket_of(map, entry->hash);
    while (*link != entry)
        link = &(*link)->next_in_bucket;
    *link = entry->next_in_bucket;
    *(entry->older ? &entry->older->newer : &map->oldest) = entry->newer;
    *(entry->newer ? &entry->newer->older : &map->newest) = entry->older;
    map->count--;
    free(entry);
}

void map_free(struct map *map) {
    for (struct map_entry *entry = map->oldest, *newer; entry; entry = newer) {
        newer = entry->newer;
        free(entry);
    }
    free(map->buckets);
    *map = (struct map){0};
}
