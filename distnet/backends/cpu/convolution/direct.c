/* Any convolution, as a matrix product whose left operand is read through two tables of offsets:
 *
 *     out[pixel][k] = sum over d of image[pixel_offsets[pixel] + depth_offsets[d]] * w[d][k]
 *
 * The tables hold all the geometry: strides, dilation and the number of axes. The filter gradient
 * is the same product with the two tables exchanged. */

/* Up to PANEL output channels of one group. */
typedef struct {
    Index width;
    Index first_input;   /* The first channel that it reads. */
    Index first_output;  /* The first channel that it writes. */
    Index filter_offset; /* Of its first column. */
} Panel;

/* Output pixels that use the same taps. Only a strided input gradient has more than one phase. */
typedef struct {
    Index first_pixel;        /* In the pixel tables, which cover a block of samples. */
    Index pixels;             /* Of one sample. */
    Index first_depth, depth; /* In the depth tables. */
} Phase;

/* Mirrors _Direct in direct.py. */
typedef struct {
    Index samples, block_samples; /* A thread pads and works on a block of samples at a time. */
    Index image_size, out_size;   /* Of one sample. */
    Index padded_size;            /* Of one block; 0 where the image is read in place. */
    Index lines, line_length;     /* The runs in which a sample is copied. */
    Index parts;                  /* Into which a block's pixels are cut. */
    Index slices;                 /* Into which the filter gradient's sum is cut. */
    Index phase_count, panel_count;
    Index depth;                  /* Taps times channels, over all the phases. */
    Index filter_column_step;     /* Through the filter, from one output channel to the next. */
    Index depthwise;              /* Whether each output channel reads only its own input. */
    const Index *line_offsets;    /* Where each run goes in the padded block. */
    const Index *pixel_offsets, *out_offsets;    /* The pixel tables: into the image and `out`. */
    const Index *depth_offsets, *filter_offsets; /* The depth tables: into the image and filter. */
    const Phase *phases;
    const Panel *panels;
} Direct;

#define PART_PIXELS 256 /* The most in a part of a filter gradient; their panel stays in L1. */
#define TASK_PANELS 4   /* A task of the filter gradient uses its padded block this many times. */

/* A thread's zero-padded copy of a block of samples. */
typedef struct {
    float *values;
    Index block;
} Padded;

static Padded claim_padded(const Direct *plan, float *scratch) {
    Padded padded = {scratch + omp_get_thread_num() * plan->padded_size, -1};
    memset(padded.values, 0, plan->padded_size * sizeof(float));
    return padded;
}

static Index samples_in(const Direct *plan, Index block) {
    return min(plan->block_samples, plan->samples - block * plan->block_samples);
}

/* The share of the next block that goes with this part, which is about `tiles` tiles of work. */
static Upcoming next_block(const Direct *plan, const float *array, Index sample_size, Index block,
                           Index part, Index tiles) {
    Index block_size = plan->block_samples * sample_size;
    Index part_size = divide_up(block_size, plan->parts);
    return upcoming(array, plan->samples * sample_size, (block + 1) * block_size + part * part_size,
                    part_size, tiles);
}

static const float *read_block(const Direct *plan, const float *image, Index block,
                               Padded *padded) {
    const float *first = image + block * plan->block_samples * plan->image_size;
    if (plan->padded_size == 0)
        return first;
    if (padded->block != block) {
        padded->block = block;
        for (Index line = 0; line < samples_in(plan, block) * plan->lines; line++)
            memcpy(padded->values + plan->line_offsets[line], first + line * plan->line_length,
                   plan->line_length * sizeof(float));
    }
    return padded->values;
}

/* One tile of the product. Rows past `height` repeat the last one, and the caller drops them. */
INLINE void multiply_gathered(Tile *tile, const float *image, const Index *row_offsets,
                              Index height, const Index *depth_offsets, Index depth,
                              const float *panel, int depthwise) {
    const float *rows[ROWS];
    UNROLLED for (int row = 0; row < ROWS; row++)
        rows[row] = image + row_offsets[min(row, height - 1)];
    clear_tile(tile);
    if (depthwise) {
        for (Index d = 0; d < depth; d++)
            add_columnwise_product(tile, rows, depth_offsets[d], panel + d * PANEL);
    } else {
        for (Index d = 0; d < depth; d++)
            add_outer_product(tile, ROWS, rows, depth_offsets[d], panel + d * PANEL);
    }
}

/* One panel of the filter as [depth][PANEL], with zeros past its width. */
static void pack_filter(const Direct *plan, const Panel *panel, const float *filter,
                        float *packed) {
    for (Index d = 0; d < plan->depth; d++) {
        const float *from = filter + panel->filter_offset + plan->filter_offsets[d];
        memset(packed + d * PANEL, 0, PANEL * sizeof(float));
        for (Index column = 0; column < panel->width; column++)
            packed[d * PANEL + column] = from[column * plan->filter_column_step];
    }
}

/* Pixels `begin` to `end` of the tables, for one panel and phase. */
OUTLINED void convolve_pixels(const Direct *plan, const Phase *phase, Index begin, Index end,
                              const float *image, const float *packed, Index width, float *out,
                              Upcoming next[2]) {
    for (Index pixel = begin; pixel < end; pixel += ROWS) {
        prefetch_some(&next[0]);
        prefetch_some(&next[1]);
        Tile tile;
        multiply_gathered(&tile, image, plan->pixel_offsets + pixel, end - pixel,
                          plan->depth_offsets + phase->first_depth, phase->depth,
                          packed + phase->first_depth * PANEL, plan->depthwise);
        if (width == PANEL && end - pixel >= ROWS) {
            UNROLLED for (int row = 0; row < ROWS; row++)
                store_row(out + plan->out_offsets[pixel + row], &tile, row);
        } else {
            _Alignas(64) float edge[ROWS][PANEL];
            UNROLLED for (int row = 0; row < ROWS; row++)
                store_row(edge[row], &tile, row);
            for (Index row = 0; row < min(ROWS, end - pixel); row++)
                memcpy(out + plan->out_offsets[pixel + row], edge[row], width * sizeof(float));
        }
    }
}

static void convolve_part(const Direct *plan, Index samples, Index part, const float *image,
                          const float *packed, float *out, Upcoming next[2]) {
    for (Index p = 0; p < plan->panel_count; p++) {
        const Panel *panel = &plan->panels[p];
        for (const Phase *phase = plan->phases; phase < plan->phases + plan->phase_count; phase++) {
            Index pixels = samples * phase->pixels;
            Index tiles = divide_up(pixels, ROWS);
            Index begin = tiles * part / plan->parts * ROWS;
            Index end = min(tiles * (part + 1) / plan->parts * ROWS, pixels);
            convolve_pixels(plan, phase, phase->first_pixel + begin, phase->first_pixel + end,
                            image + panel->first_input, packed + p * plan->depth * PANEL,
                            panel->width, out + panel->first_output, next);
        }
    }
}

/* The forward pass or the input gradient.
 * The workspace holds the packed filter, then a padded block for each thread. */
void direct_convolve(const Direct *plan, int threads, const float *image, const float *filter,
                     float *out, float *workspace) {
    Index panel_size = plan->depth * PANEL;
    Index tasks = divide_up(plan->samples, plan->block_samples) * plan->parts;
    Index task_pixels = divide_up(plan->block_samples * plan->phases->pixels, plan->parts);
    Index task_tiles = plan->panel_count * plan->phase_count * divide_up(task_pixels, ROWS);
#pragma omp parallel num_threads(threads)
    {
        Padded padded = claim_padded(plan, workspace + plan->panel_count * panel_size);
#pragma omp for schedule(static)
        for (Index p = 0; p < plan->panel_count; p++)
            pack_filter(plan, &plan->panels[p], filter, workspace + p * panel_size);
#pragma omp for schedule(dynamic, tasks_per_turn(tasks, threads)) nowait
        for (Index task = 0; task < tasks; task++) {
            Index block = task / plan->parts, part = task % plan->parts;
            Upcoming next[2] = {next_block(plan, image, plan->image_size, block, part, task_tiles),
                                next_block(plan, out, plan->out_size, block, part, task_tiles)};
            convolve_part(plan, samples_in(plan, block), part,
                          read_block(plan, image, block, &padded), workspace,
                          out + block * plan->block_samples * plan->out_size, next);
        }
    }
}

/* One panel of pixels `begin` to `end` of dy as [pixel][PANEL], with zeros past its width. */
INLINE const float *pack_gradient(const Direct *plan, Index begin, Index end, const float *dy,
                                  Index width, float packed[][PANEL]) {
    if (plan->panel_count == 1 && width == PANEL)
        return dy + begin * PANEL; /* It is laid out that way already. */
    for (Index pixel = begin; pixel < end; pixel++) {
        const float *from = dy + plan->out_offsets[pixel];
        if (width == PANEL) {
            UNROLLED for (int v = 0; v < PANEL; v += LANES)
                store(packed[pixel - begin] + v, load(from + v));
        } else {
            memset(packed[pixel - begin], 0, PANEL * sizeof(float));
            memcpy(packed[pixel - begin], from, width * sizeof(float));
        }
    }
    return packed[0];
}

/* Adds what pixels `begin` to `end` of a block give to one panel of the filter gradient. */
OUTLINED void correlate_pixels(const Direct *plan, Index begin, Index end, const float *image,
                               const float *dy, Index width, float *share, Upcoming next[2]) {
    _Alignas(64) float room[PART_PIXELS][PANEL];
    const float *packed = pack_gradient(plan, begin, end, dy, width, room);
    for (Index d = 0; d < plan->depth; d += ROWS) {
        prefetch_some(&next[0]);
        prefetch_some(&next[1]);
        Tile tile;
        multiply_gathered(&tile, image, plan->depth_offsets + d, plan->depth - d,
                          plan->pixel_offsets + begin, end - begin, packed, plan->depthwise);
        UNROLLED for (int row = 0; row < ROWS; row++)
            if (d + row < plan->depth)
                accumulate_row(share + (d + row) * PANEL, &tile, row);
    }
}

/* One slice's share of the filter gradient, for TASK_PANELS panels from `first_panel`. */
static void correlate_slice(const Direct *plan, Index slice, Index first_panel, const float *x,
                            const float *dy, Padded *padded, float *share) {
    Index panel_size = plan->depth * PANEL;
    Index end_panel = min(first_panel + TASK_PANELS, plan->panel_count);
    Index parts = divide_up(plan->samples, plan->block_samples) * plan->parts;
    Index part_tiles = (end_panel - first_panel) * divide_up(plan->depth, ROWS);
    memset(share + first_panel * panel_size, 0,
           (end_panel - first_panel) * panel_size * sizeof(float));
    for (Index i = parts * slice / plan->slices; i < parts * (slice + 1) / plan->slices; i++) {
        Index block = i / plan->parts, part = i % plan->parts;
        Index pixels = samples_in(plan, block) * plan->phases->pixels;
        const float *block_x = read_block(plan, x, block, padded);
        const float *block_dy = dy + block * plan->block_samples * plan->out_size;
        Upcoming next[2] = {next_block(plan, x, plan->image_size, block, part, part_tiles),
                            next_block(plan, dy, plan->out_size, block, part, part_tiles)};
        for (Index p = first_panel; p < end_panel; p++) {
            const Panel *panel = &plan->panels[p];
            correlate_pixels(plan, pixels * part / plan->parts, pixels * (part + 1) / plan->parts,
                             block_x + panel->first_input, block_dy + panel->first_output,
                             panel->width, share + p * panel_size, next);
        }
    }
}

/* The workspace holds each slice's share, then a padded block for each thread. */
void direct_filter_gradient(const Direct *plan, int threads, const float *x, const float *dy,
                            float *dw, float *workspace) {
    Index panel_size = plan->depth * PANEL;
    Index share_size = plan->panel_count * panel_size;
    Index slice_tasks = divide_up(plan->panel_count, TASK_PANELS);
#pragma omp parallel num_threads(threads)
    {
        Padded padded = claim_padded(plan, workspace + plan->slices * share_size);
#pragma omp for schedule(dynamic)
        for (Index task = 0; task < plan->slices * slice_tasks; task++) {
            Index slice = task / slice_tasks;
            correlate_slice(plan, slice, task % slice_tasks * TASK_PANELS, x, dy, &padded,
                            workspace + slice * share_size);
        }
#pragma omp for schedule(static) nowait
        for (Index p = 0; p < plan->panel_count; p++)
            sum_shares(workspace + p * panel_size, plan->slices, share_size, plan->depth,
                       plan->panels[p].width, dw + plan->panels[p].filter_offset);
    }
}
