/* Assertions that no build flag turns off. */
#pragma once
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* `detail` is text, and is evaluated only on failure. */
#define CHECK_THAT(condition, detail)                                                      \
    do {                                                                                   \
        if (!(condition)) {                                                                \
            fprintf(stderr, "%s:%d: %s fails %s\n", __FILE__, __LINE__, #condition, detail); \
            _Exit(EXIT_FAILURE);                                                           \
        }                                                                                  \
    } while (0)

#define CHECK(condition) CHECK_THAT(condition, "")
