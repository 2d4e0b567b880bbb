#include "trace/read/snapshot/pickle.h"

#include <endian.h>
#include <inttypes.h>

#include "base/text.h"

enum { MOST_VALUES = 1 << 23, MOST_TEXT_BYTES = 16 * MIB, MOST_KEPT_BYTES = 256 * MIB };

// What the opcodes that we accept do. Their names are those of Python's pickletools.
enum opcode_action {
    REFUSE,
    SKIP,
    STOP,
    MARK,
    PUT,
    GET,
    OPEN,
    ADD,
    TUPLE,
    TEXT,
    INTEGER,
    LONG,
    OTHER
};
enum { TO_MARK = 4 };

static const struct opcode {
    uint8_t action, operand_bytes;
    uint8_t detail; // OPEN: the type. ADD and TUPLE: how many values it takes from the stack
} opcodes[256] = {
    [0x80] = {SKIP, 1, 0},          // PROTO
    [0x95] = {SKIP, 8, 0},          // FRAME
    ['.'] = {STOP, 0, 0},           // STOP
    ['('] = {MARK, 0, 0},           // MARK
    [0x94] = {PUT, 0, 0},           // MEMOIZE
    ['q'] = {PUT, 1, 0},            // BINPUT
    ['r'] = {PUT, 4, 0},            // LONG_BINPUT
    ['h'] = {GET, 1, 0},            // BINGET
    ['j'] = {GET, 4, 0},            // LONG_BINGET
    [']'] = {OPEN, 0, PICKLE_LIST}, // EMPTY_LIST
    ['}'] = {OPEN, 0, PICKLE_DICT}, // EMPTY_DICT
    ['a'] = {ADD, 0, 1},            // APPEND
    ['s'] = {ADD, 0, 2},            // SETITEM
    ['e'] = {ADD, 0, TO_MARK},      // APPENDS
    ['u'] = {ADD, 0, TO_MARK},      // SETITEMS
    [')'] = {TUPLE, 0, 0},          // EMPTY_TUPLE
    [0x85] = {TUPLE, 0, 1},         // TUPLE1
    [0x86] = {TUPLE, 0, 2},         // TUPLE2
    [0x87] = {TUPLE, 0, 3},         // TUPLE3
    ['t'] = {TUPLE, 0, TO_MARK},    // TUPLE
    [0x8C] = {TEXT, 1, 0},          // SHORT_BINUNICODE
    ['X'] = {TEXT, 4, 0},           // BINUNICODE
    ['K'] = {INTEGER, 1, 0},        // BININT1
    ['M'] = {INTEGER, 2, 0},        // BININT2
    ['J'] = {INTEGER, 4, 0},        // BININT
    [0x8A] = {LONG, 1, 0},          // LONG1
    ['G'] = {OTHER, 8, 0},          // BINFLOAT
    ['N'] = {OTHER, 0, 0},          // NONE
    [0x88] = {OTHER, 0, 0},         // NEWTRUE
    [0x89] = {OTHER, 0, 0},         // NEWFALSE
};

struct pickle_instruction {
    struct opcode opcode;
    uint64_t operand;
    const char *bytes; // TEXT and LONG: `operand` of them
};

struct memo_word {
    uint64_t bits;
    size_t bits_before;
};

static _Noreturn void reject(struct pickle *pickle, const char *cause) {
    input_reject(pickle->input, "this pickle %s, at byte %" PRId64, cause,
                 input_offset(pickle->input));
}

// Returns where the next `count` bytes lie, and passes over them.
static inline const char *take_bytes(struct pickle *pickle, size_t count) {
    struct input *input = pickle->input;
    if (input->end - input->start < count && input_fill(input, count) < count)
        reject(pickle, "is cut short");
    input->start += count;
    return input->buffer + input->start - count;
}

// False at the end of the pickle.
static inline bool next_instruction(struct pickle *pickle, struct pickle_instruction *next) {
    next->opcode = opcodes[(uint8_t)*take_bytes(pickle, 1)];
    if (next->opcode.action == REFUSE)
        reject(pickle, "is no CUDA memory snapshot: it has an opcode that is not plain data, and "
                       "could run code");
    size_t size = next->opcode.operand_bytes;
    memcpy(&next->operand, take_bytes(pickle, size), sizeof next->operand);
    next->operand = le64toh(next->operand) & ((UINT64_C(1) << 8 * size % 64) - 1);
    if (next->opcode.action == TEXT || next->opcode.action == LONG) {
        if (next->operand > MOST_TEXT_BYTES)
            reject(pickle, "has a string over the limit of 16 MiB");
        next->bytes = take_bytes(pickle, next->operand);
    }
    return next->opcode.action != STOP;
}

// Every container enters the memo, and few are fetched again. The first pass finds which.
static void find_fetched(struct pickle *pickle) {
    struct pickle_instruction next = {0};
    for (uint64_t puts = 0; next_instruction(pickle, &next);) {
        if (next.opcode.action == PUT && puts++ % 64 == 0)
            input_check_memory(pickle->input, ARRAY_PUSH(&pickle->fetched, (struct memo_word){0}));
        if (next.opcode.action != GET)
            continue;
        if (next.operand >= puts)
            reject(pickle, "is damaged");
        pickle->fetched.items[next.operand / 64].bits |= UINT64_C(1) << next.operand % 64;
    }
    size_t slots = 1; // slot 0 stands for none
    for (size_t i = 0; i < pickle->fetched.count; i++) {
        pickle->fetched.items[i].bits_before = slots;
        slots += (size_t)__builtin_popcountll(pickle->fetched.items[i].bits);
    }
    if (slots > MOST_VALUES)
        reject(pickle, "shares more values than the limit of 8 million");
    pickle->file_bytes = input_offset(pickle->input);
    pickle->memo = calloc(slots, sizeof *pickle->memo);
    input_check_memory(pickle->input, pickle->memo);
}

static inline uint32_t memo_slot(const struct pickle *pickle, uint64_t index) {
    if (index / 64 >= pickle->fetched.count)
        return 0;
    struct memo_word word = pickle->fetched.items[index / 64];
    uint64_t bit = UINT64_C(1) << index % 64;
    if (!(word.bits & bit))
        return 0;
    return (uint32_t)word.bits_before + (uint32_t)__builtin_popcountll(word.bits & (bit - 1));
}

void *pickle_insert(struct pickle *pickle, struct map *map, struct map_key key, size_t value_size,
                    bool *added) {
    void *value = map_insert(map, key, value_size, added);
    input_check_memory(pickle->input, value);
    if (*added && (pickle->kept_bytes += key.size + value_size + 80) > MOST_KEPT_BYTES)
        reject(pickle, "has stacks and blocks over the limit of 256 MiB");
    return value;
}

const void *pickle_keep(struct pickle *pickle, const void *bytes, size_t size) {
    struct map_key key = {bytes, size};
    return map_key_of(pickle_insert(pickle, &pickle->kept, key, 0, &(bool){0}));
}

// A container is complete once it is put into another or fetched from the memo.
static void close_container(struct pickle *pickle, struct pickle_value *container) {
    struct pickle_value *members = pickle->members.items + container->first_member;
    struct pickle_value result = {container->type, false, container->count, .members = members};
    pickle->reduce(pickle->context, &result);
    if (result.type == container->type)
        result.members = pickle_keep(pickle, members, result.count * sizeof result);
    pickle->memo[container->memo_slot] = result;
    *container = result;
}

static inline void push(struct pickle *pickle, struct pickle_value value) {
    if (pickle->stack.count + pickle->members.count + pickle->marks.count >= MOST_VALUES)
        reject(pickle, "has more unfinished values than the limit of 8 million");
    input_check_memory(pickle->input, ARRAY_PUSH(&pickle->stack, value));
}

// Moves the values from `first` to the top of the stack into `container`. Its members are the last
// that are in use, once those values are closed.
static void add_members(struct pickle *pickle, struct pickle_value *container, size_t first) {
    struct pickle_value *values = pickle->stack.items + first;
    size_t count = pickle->stack.count - first;
    for (size_t i = 0; i < count; i++)
        if (values[i].is_open)
            close_container(pickle, &values[i]);
    size_t end = container->first_member + container->count;
    input_check_memory(pickle->input, ARRAY_RESERVE(&pickle->members, end + count));
    struct pickle_value *members = pickle->members.items;
    for (const struct pickle_value *value = values; value < values + count; value++) {
        bool may_shrink = container->type == PICKLE_LIST && value->type >= PICKLE_RANGE;
        if (may_shrink && value->type == PICKLE_OMITTED)
            continue;
        if (may_shrink && end > container->first_member && members[end - 1].type == PICKLE_RANGE &&
            members[end - 1].integer + members[end - 1].count == value->integer)
            members[end - 1].count += value->count;
        else
            members[end++] = *value;
    }
    container->count = (uint32_t)end - container->first_member;
    pickle->members.count = end;
    pickle->stack.count = first;
}

static struct pickle_value open_container(const struct pickle *pickle, uint16_t type) {
    return (struct pickle_value){type, true, .first_member = (uint32_t)pickle->members.count};
}

static void fill_container(struct pickle *pickle, struct opcode opcode) {
    size_t first = pickle->stack.count - opcode.detail;
    if (opcode.detail == TO_MARK)
        first = pickle->marks.count ? pickle->marks.items[--pickle->marks.count] : SIZE_MAX;
    if (first > pickle->stack.count)
        reject(pickle, "is damaged");
    if (opcode.action == TUPLE) {
        struct pickle_value tuple = open_container(pickle, PICKLE_LIST);
        add_members(pickle, &tuple, first);
        push(pickle, tuple);
    } else if (first && pickle->stack.items[first - 1].is_open) {
        add_members(pickle, &pickle->stack.items[first - 1], first);
    } else {
        reject(pickle, "is damaged, or has a value that contains itself");
    }
}

// The memo holds an open container as its place on the stack.
static void put(struct pickle *pickle, uint32_t slot) {
    if (!slot)
        return;
    size_t count = pickle->stack.count;
    struct pickle_value *top = count ? &pickle->stack.items[count - 1] : NULL;
    if (!top || (top->is_open && top->memo_slot))
        reject(pickle, "is damaged");
    pickle->memo[slot] = *top;
    if (top->is_open) {
        top->memo_slot = slot;
        pickle->memo[slot].integer = (int64_t)count - 1;
    }
}

static inline void get(struct pickle *pickle, uint32_t slot) {
    const struct pickle_value *value = &pickle->memo[slot];
    if (value->is_open)
        close_container(pickle, &pickle->stack.items[value->integer]);
    push(pickle, *value);
}

static const char *text_value(struct pickle *pickle, const struct pickle_instruction *next) {
    char *text = (char *)pickle_keep(pickle, next->bytes, next->operand);
    utf8_repair(text); // so the next string with the same bad bytes gets a copy of its own
    return text;
}

// Little-endian two's complement. Only the low 64 bits count, which hold any address.
static int64_t long_value(const struct pickle_instruction *next) {
    uint64_t bits = next->operand && next->bytes[next->operand - 1] & 0x80 ? UINT64_MAX : 0;
    for (size_t i = next->operand; i-- > 0;)
        bits = bits << 8 | (uint8_t)next->bytes[i];
    return (int64_t)bits;
}

static inline void execute(struct pickle *pickle, const struct pickle_instruction *next,
                           uint64_t *puts) {
    switch (next->opcode.action) {
    case GET:
        get(pickle, memo_slot(pickle, next->operand));
        break;
    case PUT:
        put(pickle, memo_slot(pickle, next->opcode.operand_bytes ? next->operand : (*puts)++));
        break;
    case MARK:
        if (pickle->marks.count == MOST_VALUES)
            reject(pickle, "is damaged");
        input_check_memory(pickle->input, ARRAY_PUSH(&pickle->marks, pickle->stack.count));
        break;
    case OPEN:
        push(pickle, open_container(pickle, next->opcode.detail));
        break;
    case ADD:
    case TUPLE:
        fill_container(pickle, next->opcode);
        break;
    case TEXT:
        push(pickle, (struct pickle_value){PICKLE_TEXT, .text = text_value(pickle, next)});
        break;
    case INTEGER:
        push(pickle, (struct pickle_value){PICKLE_INTEGER, .integer = (int32_t)next->operand});
        break;
    case LONG:
        push(pickle, (struct pickle_value){PICKLE_INTEGER, .integer = long_value(next)});
        break;
    case OTHER:
        push(pickle, (struct pickle_value){0});
        break;
    default:
        break;
    }
}

struct pickle_value pickle_read(struct pickle *pickle) {
    input_make_seekable(pickle->input);
    find_fetched(pickle);
    input_rewind(pickle->input);
    input_check_memory(pickle->input,
                       ARRAY_RESERVE(&pickle->members, 1) && ARRAY_RESERVE(&pickle->stack, 1));
    struct pickle_instruction next = {0};
    for (uint64_t puts = 0; next_instruction(pickle, &next);)
        execute(pickle, &next, &puts);
    if (pickle->stack.count != 1)
        reject(pickle, "is damaged");
    if (pickle->stack.items->is_open)
        close_container(pickle, pickle->stack.items);
    return *pickle->stack.items;
}

void pickle_free(struct pickle *pickle) {
    free(pickle->stack.items);
    free(pickle->members.items);
    free(pickle->marks.items);
    free(pickle->fetched.items);
    free(pickle->memo);
    map_free(&pickle->kept);
}

struct pickle_value pickle_member(struct pickle_value dict, const char *key,
                                  enum pickle_type type) {
    for (uint32_t i = 0; dict.type == PICKLE_DICT && i + 1 < dict.count; i += 2) {
        const struct pickle_value *pair = &dict.members[i];
        if (pair[1].type == type && pair->type == PICKLE_TEXT && *pair->text == *key &&
            !strcmp(pair->text, key))
            return pair[1];
    }
    return (struct pickle_value){0};
}

int64_t pickle_integer(struct pickle_value dict, const char *key, int64_t fallback) {
    struct pickle_value value = pickle_member(dict, key, PICKLE_INTEGER);
    return value.type ? value.integer : fallback;
}
