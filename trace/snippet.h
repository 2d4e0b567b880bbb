// A short text in a fixed space. Copying all of the space takes two moves and no branch.
#ifndef TRACE_SNIPPET_H
#define TRACE_SNIPPET_H

struct snippet {
    char text[31];
    unsigned char length;
};

#define SNIPPET(literal) \
    { literal, sizeof(literal) - 1 }

#endif
