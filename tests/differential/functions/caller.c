/* Calls `random(input, output, number)` of a library.
 *
 * Usage: caller LIBRARY. Standard input has the number and the sizes of both buffers as uint64, and then the buffers.
 * Standard output gets the second one after the call. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    struct {
        uint64_t number, input_bytes, output_bytes;
    } header;
    void *library = count == 2 ? dlopen(arguments[1], RTLD_NOW) : NULL;
    if (!library || fread(&header, sizeof header, 1, stdin) != 1) {
        return 1;
    }
    char *input = malloc(header.input_bytes + header.output_bytes);
    if (fread(input, header.input_bytes + header.output_bytes, 1, stdin) != 1) {
        return 1;
    }
    char *output = input + header.input_bytes;
    void (*function)(const char *, char *, uint64_t) = dlsym(library, "random");
    function(input, output, header.number);
    return fwrite(output, 1, header.output_bytes, stdout) != header.output_bytes;
}
