/* 3x3 convolution at stride 1 by Winograd's algorithm, as winograd_transforms.c states it.
 *
 * A thread takes a block of patches through all three stages while it is in cache: the transform,
 * a matrix product at each of the POINTS, and the transform back. */

/* A block of transformed patches is [panel of channels][block_patches][POINTS + 1][PANEL], so that
 * the offsets in the inner loops are constants. The spare line spreads patches over cache sets. */
#define PATCH_STEP ((POINTS + 1) * PANEL)

/* Mirrors _Winograd in winograd.py. Channel counts are multiples of PANEL. */
typedef struct {
    Index samples, height, width, channels;
    Index out_height, out_width, out_channels;
    Index top, left;     /* Padding; negative where it crops. */
    Index block_patches; /* A thread transforms and multiplies this many patches at a time. */
    Index slices;        /* Into which the filter gradient's sum is cut. */
    Index task_channels; /* Output channels that a task takes at a time. */
    /* The filter's first value, and the steps to the next tap, input channel and output channel. */
    Index filter_offset, filter_tap_step, filter_channel_step, filter_column_step;
    Index row_size, scratch_size; /* Of the row of zeros, and of each thread's scratch. */
} Winograd;

/* Patches, in and out of blocks. */

/* Where a patch starts in the output. */
typedef struct {
    Index sample, y, x;
} Place;

static Index count_patches(const Winograd *plan) {
    return plan->samples * divide_up(plan->out_height, PATCH) * divide_up(plan->out_width, PATCH);
}

static Place place_of(const Winograd *plan, Index patch) {
    Index down = divide_up(plan->out_height, PATCH), across = divide_up(plan->out_width, PATCH);
    return (Place){patch / across / down, patch / across % down * PATCH, patch % across * PATCH};
}

INLINE void advance(const Winograd *plan, Place *place) {
    place->x += PATCH;
    if (place->x >= plan->out_width)
        *place = (Place){place->sample, place->y + PATCH, 0};
    if (place->y >= plan->out_height)
        *place = (Place){place->sample + 1, 0, 0};
}

/* Where channel `c` of the first patch is in a block. */
INLINE Index channel_offset(const Winograd *plan, Index c) {
    return c / PANEL * plan->block_patches * PATCH_STEP + c % PANEL;
}

/* Transforms `count` channels of the square at (y, x) of one sample, which is zero outside. */
INLINE void transform_square(const Winograd *plan, Transform *transform, int size,
                             const float *sample, Index height, Index width, Index channels,
                             Index y, Index x, Index count, const float *zeros, float *points) {
    const float *rows[WINDOW];
    UNROLLED for (int i = 0; i < size; i++)
        rows[i] = 0 <= y + i && y + i < height ? sample + (y + i) * width * channels : zeros;
    for (Index c = 0; c < count; c += LANES) {
        Vector columns[WINDOW][WINDOW], column[WINDOW];
        for (int j = 0; j < size; j++) { /* Unrolling this loop costs 5 to 10% of a pass. */
            if (__builtin_expect(0 <= x + j && x + j < width, 1)) {
                UNROLLED for (int i = 0; i < size; i++)
                    column[i] = load(rows[i] + (x + j) * channels + c);
                transform(column, columns[j]);
            } else {
                UNROLLED for (int i = 0; i < WINDOW; i++)
                    columns[j][i] = (Vector){0};
            }
        }
        store_points(transform, size, columns, points + channel_offset(plan, c), PANEL);
    }
}

/* B' x B for `count` patches from `first`. */
OUTLINED void transform_inputs(const Winograd *plan, const float *image, Index first, Index count,
                               const float *zeros, float *block) {
    Index sample_size = plan->height * plan->width * plan->channels;
    Place place = place_of(plan, first);
    for (Index patch = 0; patch < count; patch++, advance(plan, &place))
        transform_square(plan, times_bt, WINDOW, image + place.sample * sample_size, plan->height,
                         plan->width, plan->channels, place.y - plan->top, place.x - plan->left,
                         plan->channels, zeros, block + patch * PATCH_STEP);
}

/* A dy A' for `count` patches from `first`, and the task_channels at which `dy` starts. */
OUTLINED void transform_gradients(const Winograd *plan, const float *dy, Index first, Index count,
                                  const float *zeros, float *block) {
    Index sample_size = plan->out_height * plan->out_width * plan->out_channels;
    Place place = place_of(plan, first);
    for (Index patch = 0; patch < count; patch++, advance(plan, &place))
        transform_square(plan, times_a, PATCH, dy + place.sample * sample_size, plan->out_height,
                         plan->out_width, plan->out_channels, place.y, place.x, plan->task_channels,
                         zeros, block + patch * PATCH_STEP);
}

/* A' m A for `count` patches from `first`, and the task_channels at which `out` starts. */
OUTLINED void restore_outputs(const Winograd *plan, const float *block, Index first, Index count,
                              float *out) {
    Index channels = plan->out_channels, row_size = plan->out_width * channels;
    Place place = place_of(plan, first);
    for (Index patch = 0; patch < count; patch++, advance(plan, &place)) {
        float *corner = out + (place.sample * plan->out_height + place.y) * row_size;
        corner += place.x * channels;
        Index height = plan->out_height - place.y, width = plan->out_width - place.x;
        for (Index c = 0; c < plan->task_channels; c += LANES) {
            const float *points = block + patch * PATCH_STEP + channel_offset(plan, c);
            Vector columns[PATCH][PATCH];
            load_points(times_at, PATCH, points, PANEL, columns);
            UNROLLED for (int j = 0; j < PATCH; j++)
                UNROLLED for (int i = 0; i < PATCH; i++)
                    if (i < height && j < width)
                        store(corner + i * row_size + j * channels + c, columns[j][i]);
        }
    }
}

/* A panel of a transformed filter is [POINTS][channels + 1][PANEL]. */
INLINE Index filter_point_step(Index channels) { return (channels + 1) * PANEL; }

/* G w G' for one panel of output channels, into [POINTS][channels][PANEL]. */
static void transform_filter(const Winograd *plan, const float *filter, float *points) {
    for (Index c = 0; c < plan->channels; c++) {
        _Alignas(64) float taps[TAPS * TAPS][PANEL];
        for (int tap = 0; tap < TAPS * TAPS; tap++) {
            const float *from = filter + c * plan->filter_channel_step;
            from += tap * plan->filter_tap_step;
            UNROLLED for (int column = 0; column < PANEL; column++)
                taps[tap][column] = from[column * plan->filter_column_step];
        }
        for (int v = 0; v < PANEL; v += LANES) {
            Vector columns[TAPS][WINDOW], column[TAPS];
            for (int j = 0; j < TAPS; j++) {
                for (int i = 0; i < TAPS; i++)
                    column[i] = load(taps[i * TAPS + j] + v);
                times_g(column, columns[j]);
            }
            store_points(times_g, TAPS, columns, points + c * PANEL + v,
                         filter_point_step(plan->channels));
        }
    }
}

/* G' m G for one panel, from [POINTS][channels][PANEL] into [taps][channels][PANEL]. */
static void restore_filter(Index channels, const float *points, float *share) {
    for (Index at = 0; at < channels * PANEL; at += LANES) {
        Vector columns[TAPS][PATCH];
        load_points(times_gt, TAPS, points + at, filter_point_step(channels), columns);
        UNROLLED for (int tap = 0; tap < TAPS * TAPS; tap++)
            store(share + tap * channels * PANEL + at, columns[tap % TAPS][tap / TAPS]);
    }
}

/* The matrix products. */

/* Roughly the part of `array` that the block after the one at patch `first` touches. */
static Upcoming next_patches(const Winograd *plan, const float *array, Index sample_size,
                             Index first, Index tiles) {
    Index size = plan->samples * sample_size;
    double patch_size = (double)size / count_patches(plan);
    /* Patches reach down into the rows below, so the range runs ahead by more than a row. */
    Index ahead = first + plan->block_patches + divide_up(plan->out_width, PATCH) * 3 / 2;
    return upcoming(array, size, ahead * patch_size, plan->block_patches * patch_size + 1, tiles);
}

/* One point of a tile of patches: out[patch][:] = the sum of inputs[patch][c] * weights[c][:]. */
INLINE void multiply_tile(const float *inputs, Index panel_step, Index channels,
                          const float *weights, float *out) {
    Tile tile;
    clear_tile(&tile);
    for (Index first = 0; first < channels; first += PANEL, inputs += panel_step) {
        const float *rows[ROWS];
        UNROLLED for (int row = 0; row < ROWS; row++)
            rows[row] = inputs + row * PATCH_STEP;
        UNROLLED for (Index c = 0; c < PANEL; c++)
            add_outer_product(&tile, ROWS, rows, c, weights + (first + c) * PANEL);
    }
    UNROLLED for (int row = 0; row < ROWS; row++)
        store_row(out + row * PATCH_STEP, &tile, row);
}

/* Rounds `count` up to whole tiles, which block_patches leaves room for. */
OUTLINED void multiply_block(const Winograd *plan, const float *inputs, Index count,
                             const float *weights, float *outputs, Upcoming next[2]) {
    Index channels = plan->channels, panel_step = channel_offset(plan, PANEL);
    for (Index point = 0; point < POINTS; point++)
        for (Index p = 0; p < plan->task_channels / PANEL; p++)
            for (Index patch = 0; patch < count; patch += ROWS) {
                Index at = patch * PATCH_STEP + point * PANEL;
                prefetch_some(&next[0]);
                prefetch_some(&next[1]);
                multiply_tile(inputs + at, panel_step, channels,
                              weights + (p * POINTS + point) * filter_point_step(channels),
                              outputs + p * panel_step + at);
            }
}

/* One point of `height` channels: sums[c][:] += inputs[patch][c] * gradients[patch][:]. */
INLINE void correlate_tile(int height, const float *inputs, const float *gradients, Index count,
                           float *sums) {
    const float *rows[ROWS];
    UNROLLED for (int row = 0; row < height; row++)
        rows[row] = inputs + row;
    Tile tile;
    clear_tile(&tile);
    for (Index at = 0; at < count * PATCH_STEP; at += PATCH_STEP)
        add_outer_product(&tile, height, rows, at, gradients + at);
    UNROLLED for (int row = 0; row < height; row++)
        accumulate_row(sums + row * PANEL, &tile, row);
}

/* A panel's channels are shared as evenly as they go among the fewest tiles. */
#define PANEL_TILES ((PANEL + ROWS - 1) / ROWS)

OUTLINED void correlate_block(const Winograd *plan, const float *inputs, const float *gradients,
                              Index count, float *sums, Upcoming next[2]) {
    Index channels = plan->channels, panel_step = channel_offset(plan, PANEL);
    for (Index point = 0; point < POINTS; point++)
        for (Index p = 0; p < plan->task_channels / PANEL; p++)
            for (Index first = 0; first < channels; first += PANEL) {
                const float *left = inputs + first / PANEL * panel_step + point * PANEL;
                const float *right = gradients + p * panel_step + point * PANEL;
                float *out = sums + (p * POINTS + point) * filter_point_step(channels);
                UNROLLED for (int i = 0; i < PANEL_TILES; i++) {
                    int c = PANEL * i / PANEL_TILES, height = PANEL * (i + 1) / PANEL_TILES - c;
                    prefetch_some(&next[0]);
                    prefetch_some(&next[1]);
                    correlate_tile(height, left + c, right, count, out + (first + c) * PANEL);
                }
            }
}

/* The passes. */

typedef struct {
    float *zeros, *inputs, *outputs, *sums; /* Only the filter gradient has room for `sums`. */
} Scratch;

static Scratch claim_scratch(const Winograd *plan, float *all) {
    Scratch scratch = {.zeros = all + omp_get_thread_num() * plan->scratch_size};
    scratch.inputs = scratch.zeros + plan->row_size;
    scratch.outputs = scratch.inputs + channel_offset(plan, plan->channels);
    scratch.sums = scratch.outputs + channel_offset(plan, plan->task_channels);
    memset(scratch.zeros, 0, plan->row_size * sizeof(float));
    return scratch;
}

/* The outputs of patches `begin` to `end`, from the transformed filter. */
static void convolve_patches(const Winograd *plan, Index begin, Index end, const float *image,
                             const float *weights, const Scratch *scratch, float *out) {
    Index panel_size = POINTS * filter_point_step(plan->channels);
    Index image_size = plan->height * plan->width * plan->channels;
    Index out_size = plan->out_height * plan->out_width * plan->out_channels;
    Index tiles = POINTS * plan->out_channels / PANEL * plan->block_patches / ROWS;
    for (Index first = begin; first < end; first += plan->block_patches) {
        Index count = min(plan->block_patches, end - first);
        Upcoming next[2] = {next_patches(plan, image, image_size, first, tiles),
                            next_patches(plan, out, out_size, first, tiles)};
        transform_inputs(plan, image, first, count, scratch->zeros, scratch->inputs);
        for (Index k = 0; k < plan->out_channels; k += plan->task_channels) {
            multiply_block(plan, scratch->inputs, count, weights + k / PANEL * panel_size,
                           scratch->outputs, next);
            restore_outputs(plan, scratch->outputs, first, count, out + k);
        }
    }
}

/* The forward pass or the input gradient.
 * The workspace holds the transformed filter, then each thread's scratch. */
void winograd_convolve(const Winograd *plan, int threads, const float *image, const float *filter,
                       float *out, float *workspace) {
    Index panels = plan->out_channels / PANEL, patches = count_patches(plan);
    Index panel_size = POINTS * filter_point_step(plan->channels);
    /* A turn is whole blocks, unless there are too few of them to go round. */
    Index turn = tasks_per_turn(patches / plan->block_patches, threads) * plan->block_patches;
    turn = min(turn, divide_up(patches, threads));
    filter += plan->filter_offset;
#pragma omp parallel num_threads(threads)
    {
        Scratch scratch = claim_scratch(plan, workspace + panels * panel_size);
#pragma omp for schedule(static)
        for (Index p = 0; p < panels; p++)
            transform_filter(plan, filter + p * PANEL * plan->filter_column_step,
                             workspace + p * panel_size);
#pragma omp for schedule(dynamic) nowait
        for (Index begin = 0; begin < patches; begin += turn)
            convolve_patches(plan, begin, min(begin + turn, patches), image, workspace, &scratch,
                             out);
    }
}

/* One slice's share of the filter gradient, for task_channels output channels from `k`. */
static void correlate_patches(const Winograd *plan, Index slice, const float *x, const float *dy,
                              Index k, const Scratch *scratch, float *share) {
    Index panels = plan->task_channels / PANEL, patches = count_patches(plan);
    Index panel_size = POINTS * filter_point_step(plan->channels);
    Index x_size = plan->height * plan->width * plan->channels;
    Index dy_size = plan->out_height * plan->out_width * plan->out_channels;
    Index end = patches * (slice + 1) / plan->slices;
    Index tiles = POINTS * panels * plan->channels / PANEL * PANEL_TILES;
    memset(scratch->sums, 0, panels * panel_size * sizeof(float));
    for (Index first = patches * slice / plan->slices; first < end; first += plan->block_patches) {
        Index count = min(plan->block_patches, end - first);
        Upcoming next[2] = {next_patches(plan, x, x_size, first, tiles),
                            next_patches(plan, dy, dy_size, first, tiles)};
        transform_inputs(plan, x, first, count, scratch->zeros, scratch->inputs);
        transform_gradients(plan, dy + k, first, count, scratch->zeros, scratch->outputs);
        correlate_block(plan, scratch->inputs, scratch->outputs, count, scratch->sums, next);
    }
    for (Index p = 0; p < panels; p++)
        restore_filter(plan->channels, scratch->sums + p * panel_size,
                       share + p * TAPS * TAPS * plan->channels * PANEL);
}

/* The workspace holds each slice's share, then each thread's scratch. */
void winograd_filter_gradient(const Winograd *plan, int threads, const float *x, const float *dy,
                              float *dw, float *workspace) {
    Index depth = TAPS * TAPS * plan->channels, share_size = plan->out_channels * depth;
    Index slice_tasks = plan->out_channels / plan->task_channels;
#pragma omp parallel num_threads(threads)
    {
        Scratch scratch = claim_scratch(plan, workspace + plan->slices * share_size);
#pragma omp for schedule(dynamic)
        for (Index task = 0; task < plan->slices * slice_tasks; task++) {
            Index slice = task / slice_tasks, k = task % slice_tasks * plan->task_channels;
            correlate_patches(plan, slice, x, dy, k, &scratch,
                              workspace + slice * share_size + k * depth);
        }
#pragma omp for schedule(static) nowait
        for (Index k = 0; k < plan->out_channels; k += PANEL)
            sum_shares(workspace + k * depth, plan->slices, share_size, depth, PANEL,
                       dw + k * depth);
    }
}
