// A command builds one result, a JSON object. This prints it, as it is or as text from a layout.
//
// A layout's text may hold:
//   {key}, {a.b}   a value of the current item, or else of those around it, up to the result
//   {.} and {@}    the current item itself, and its name if it is an object's member
//   {key:format}   bytes, change (bytes with a sign), count (1,000), integer (1000), percent (of a
//                  fraction), duration (of seconds), ns, number, shape (8x3x32), s (a plural's
//                  ending), or a digit for that many decimals. Without a format, a key that ends in
//                  bytes, seconds, ns or shape picks its own, and other whole numbers are counts.
//   {a/b}          one number as a percentage of another
//   {?key} {!key}  nothing, provided that the value is set (not 0, false or empty), or is not
//   [one|other]    the first choice whose values are all there, or else nothing
//   \t             the next cell. Neighbouring lines with cells are aligned as one table.
// A text is left out if one of its values is absent or null. A backslash protects the character
// after it. Strings are made safe for a terminal, and a list's items are joined with commas,
// or with the format `cells` become cells.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "tensortally.h"

// A layout is an array of these that ends with {0}.
struct layout {
    const char *text;           // one or more lines, without the last newline
    const struct layout *lines; // printed after the text
    const char *when;           // "key" or "!key": a condition for the whole entry
    const char *align;          // starts a table: 'l' or 'r' a column, and the last serves the rest
    const char *within;         // an object that becomes the current item, if it is there
    const char *each; // a list or an object: the text and lines are printed for each of its items
    int limit;        // the most items to print; 0 for all
    const char *limit_key; // or the key that holds that number
    const char *rest; // a text for those left out, with their {count} and the sum of their {bytes}
};

// Prints `result` as text, or as one line of JSON if `layout` is NULL, and releases it. A NULL
// result, as a failed json_pack gives, is "out of memory".
tly_status render(FILE *stream, json_t *result, const struct layout *layout);
