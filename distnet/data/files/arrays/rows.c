// Reads scattered rows of a file in one call, and so with one turn at the interpreter's lock.
#define _FILE_OFFSET_BITS 64
#include <stdint.h>
#include <unistd.h>

// Gives 1 if each of the `count` rows, which begin at `starts`, has arrived whole in `out`.
int read_rows(int file, const int64_t *starts, int64_t count, int64_t row_bytes, uint8_t *out)
{
    for (int64_t row = 0; row < count; row++)
        if (pread(file, out + row * row_bytes, row_bytes, starts[row]) != row_bytes)
            return 0;
    return 1;
}
