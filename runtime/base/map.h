// A hash map from text, integers or any bytes to values that it stores itself. It starts as all
// zeros. A value keeps its address until it is removed, and values are visited in the order in
// which they were added.
//
//     int64_t *uses = map_insert(&map, text_key(name), sizeof *uses, NULL);
//     if (!uses)
//         return OUT_OF_MEMORY();
//     ++*uses;
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct map {
    struct map_entry **buckets, *oldest, *newest;
    size_t count, bucket_count;
};

struct map_key {
    const void *bytes;
    size_t size;
};

static inline struct map_key text_key(const char *text) {
    return (struct map_key){text, strlen(text)};
}

#define INTEGER_KEY(integer) ((struct map_key){&(int64_t){integer}, sizeof(int64_t)})

void *map_find(const struct map *map, struct map_key key); // NULL if the key is absent

// Returns the key's value. If there is none, it adds `value_size` zero bytes under a copy of the
// key. `added`, unless it is NULL, tells which happened. Returns NULL if memory ran out.
void *map_insert(struct map *map, struct map_key key, size_t value_size, bool *added);

// The map's copy of a value's key, followed by a zero byte.
const char *map_key_of(const void *value);

// The map's copy of `text`, which is the same pointer for equal texts. NULL if memory ran out.
const char *map_intern(struct map *map, const char *text);

// for (struct row *row = map_first(&map); row; row = map_next(row))
void *map_first(const struct map *map);
void *map_next(const void *value);
void *map_last(const struct map *map);

void map_remove(struct map *map, void *value);
void map_free(struct map *map); // leaves it empty and usable
