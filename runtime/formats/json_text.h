// Parses JSON with Jansson, safely when memory runs out.
#ifndef FORMATS_JSON_TEXT_H
#define FORMATS_JSON_TEXT_H

#include <jansson.h>

#include "tensortally.h"

// A repeated key has its last value. TLY_INVALID leaves the parser's message, to be added to.
tly_status json_text_parse(const char *text, size_t length, json_t **value);

#endif
