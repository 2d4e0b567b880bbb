// Multiple-instance learning: bags of Fashion-MNIST pictures, labelled only by whether they hold a
// sandal. The network learns to tell, and its attention finds the sandals.
// usage: bags FASHION_MNIST_FOLDER [TRAINING_BAGS]
#include <string.h>
#include <zlib.h>

#include "common.h"

enum { SANDAL = 5, BAG = 10, TEST_BAGS = 1000, MOST_PICTURES = 60000 };

struct pictures {
    int count;
    uint8_t pixels[MOST_PICTURES][SIDE * SIDE], classes[MOST_PICTURES];
};

struct bag {
    uint8_t pixels[BAG][SIDE * SIDE];
    int is_sandal[BAG];
    int32_t label;
};

static int read_idx(const char *folder, const char *set, const char *kind, int header, void *data,
                    unsigned size) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-%s-ubyte.gz", folder, set, kind);
    gzFile file = gzopen(path, "rb");
    int read = file && gzseek(file, header, SEEK_SET) == header ? gzread(file, data, size) : 0;
    if (gzclose(file) != Z_OK || read <= 0) {
        fprintf(stderr, "%s: cannot read it\n", path);
        exit(2);
    }
    return read;
}

static void read_pictures(const char *folder, const char *set, struct pictures *pictures) {
    read_idx(folder, set, "images-idx3", 16, pictures->pixels, sizeof pictures->pixels);
    pictures->count =
        read_idx(folder, set, "labels-idx1", 8, pictures->classes, sizeof pictures->classes);
}

// A positive bag has one sandal or two, anywhere; a negative bag has none.
static void fill_bag(const struct pictures *pictures, int32_t label, uint64_t *state,
                     struct bag *bag) {
    int places[] = {draw(state, BAG), draw(state, 2 * BAG)};
    bag->label = label;
    for (int place = 0; place < BAG; place++) {
        bag->is_sandal[place] = label && (place == places[0] || place == places[1]);
        int picture;
        do
            picture = draw(state, pictures->count);
        while ((pictures->classes[picture] == SANDAL) != bag->is_sandal[place]);
        memcpy(bag->pixels[place], pictures->pixels[picture], sizeof bag->pixels[place]);
    }
}

int main(int count, char **arguments) {
    if (count < 2) {
        fprintf(stderr, "usage: bags FASHION_MNIST_FOLDER [TRAINING_BAGS]\n");
        return 2;
    }
    long steps = count > 2 ? strtol(arguments[2], NULL, 10) : 6000;
    char schedule[64];
    snprintf(schedule, sizeof schedule, "cosine steps=%ld", steps);
    static const char *const lines[][2] = {{"optimizer", "adam lr=0.001"},
                                           {"input", "28x28x1"},
                                           {"conv", "16 size=5"},
                                           {"maxpool", ""},
                                           {"relu", ""},
                                           {"conv", "32 size=5"},
                                           {"maxpool", ""},
                                           {"relu", ""},
                                           {"dense", "64"},
                                           {"relu", ""}};
    tly_graph *graph;
    check(tly_graph_create(&graph));
    add(graph, "schedule", schedule);
    for (size_t line = 0; line < sizeof lines / sizeof *lines; line++)
        add(graph, lines[line][0], lines[line][1]);
    tly_node joined = add(graph, "bag", "attention hidden=32"), logits = add(graph, "dense", "2"),
             loss = add(graph, "loss", "softmax");

    static struct pictures pictures;
    struct bag bag;
    uint64_t state = 1;
    tly_feed feeds[] = {{0, TLY_U8, BAG, bag.pixels, NULL}, {loss, TLY_I32, 1, &bag.label, NULL}};
    tly_session *session;
    check(tly_session_open(graph, &session));
    read_pictures(arguments[1], "train", &pictures);
    for (long step = 0; step < steps; step++) {
        fill_bag(&pictures, (int32_t)(step % 2), &state, &bag);
        check(tly_session_run(session, TLY_TRAIN, feeds, 2, NULL, 0));
    }

    read_pictures(arguments[1], "t10k", &pictures);
    float scores[2], attention[BAG];
    tly_fetch fetches[] = {{logits, scores, NULL}, {joined, attention, "attention"}};
    int right = 0, pointed = 0;
    for (int test = 0; test < TEST_BAGS; test++) {
        fill_bag(&pictures, test % 2, &state, &bag);
        check(tly_session_run(session, TLY_INFER, feeds, 1, fetches, 2));
        int most = 0;
        for (int place = 1; place < BAG; place++)
            most = attention[place] > attention[most] ? place : most;
        right += (scores[1] > scores[0]) == bag.label;
        pointed += bag.is_sandal[most];
    }
    printf("accuracy on %d balanced test bags: %.3f\n", TEST_BAGS, right / (double)TEST_BAGS);
    printf("positive bags whose most attended picture is a sandal: %.3f\n",
           2.0 * pointed / TEST_BAGS);
    check(tly_session_close(session));
    tly_graph_free(graph);
    return 0;
}
