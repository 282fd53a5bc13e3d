// Prints one core's GFLOP/s on independent multiply-adds of its widest vectors.
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX2__)
#define BYTES 32
#else
#define BYTES 16
#endif
#define SUMS 12
#define ROUNDS 200000000L

typedef float vector __attribute__((vector_size(BYTES)));

int main(int count, char **words) {
    vector sums[SUMS], factor = (vector){0} + 0.5f * count;
    for (int at = 0; at < SUMS; at++) sums[at] = factor + (float)at;
    clock_t start = clock();
    for (long round = 0; round < ROUNDS; round++)
#pragma GCC unroll 12
        for (int at = 0; at < SUMS; at++) sums[at] = sums[at] * factor + factor;
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    for (int at = 1; at < SUMS; at++) sums[0] += sums[at];
    printf("%.1f\n", ROUNDS * SUMS * (BYTES / 4) * 2 / seconds / 1e9);
    return sums[0][0] <= 0;
}
