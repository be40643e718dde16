//! Every number that was tuned, rather than derived from a [`Machine`](crate::Machine).
//!
//! They were set by `scripts/benchmark.sh` on AVX2. None affects whether a result is right, and lowering reads none.

// Measures that many decisions share.

/// A rewrite that costs a copy or more code must divide some work by this.
pub const GAIN: f64 = 2.0;
/// From this ratio on, one size is far more than another.
pub const FAR_MORE: f64 = 4.0;
/// So many steps pay for what it takes to start them: a test, a copy, a conversion or a partial group.
pub const LONG_LOOP: i64 = 16;
/// The share of lanes, or of threads, that must be busy to be of use, and to be as good as all.
pub const USEFUL_FILL: f64 = 0.3;
pub const GOOD_FILL: f64 = 0.7;
/// The share of results that may be computed twice, to spare a loop its tail.
pub const MOST_REPEATED: f64 = 0.2;
/// A share of time or of size that is not worth more code.
pub const NEGLIGIBLE: f64 = 0.02;
/// The share of the second-level cache that a tile, or a packed operand, can count on.
pub const CACHE_SHARE: f64 = 0.5;

// The sizes of formulas, in nodes.

/// It takes less time than counting its loop does.
pub const LIGHT_NODES: usize = 6;
/// It may be an epilogue in registers, or compute all its cases to keep one.
pub const BRIEF_NODES: usize = 11;
/// It has no long chain of dependent operations. A requantization is this short.
pub const SHORT_NODES: usize = 18;
/// It may be computed again at each use, or be written out for each lane.
pub const REPEATED_NODES: usize = 32;
/// Fusion stops here, which bounds code size and compile time.
pub const MOST_NODES: usize = 160;
/// Likewise for a reduction that is written out.
pub const MOST_UNROLLED_NODES: usize = 400;

// Constants.

/// One that is larger than its sources is folded only up to this many bytes.
pub const MOST_GROWN_BYTES: f64 = 256.0 * 1024.0;
/// Reductions with more steps than this, a few seconds' worth, are left to run time.
pub const MOST_FOLDED_STEPS: f64 = (1u64 << 28) as f64;
/// With up to so many elements it is small: it may be widened or stored twice, and needs no code of its own.
pub const SMALL_WEIGHT: f64 = 4096.0;

// Contractions and their register tiles.

/// Fewer rows than this do not pay for packing an operand at run time, nor for storing decoded weights.
pub const FEWEST_PACKED_ROWS: f64 = 4.0;
/// With this many rows, even an operand that could be read in place is better packed.
pub const MANY_ROWS: f64 = 96.0;
/// K is cut if the rows of a task would outgrow the second-level cache by more than this factor.
pub const MOST_ROW_OVERFLOW: f64 = 1.5;
/// It is cut into at most so many blocks, each of which has code of its own.
pub const MOST_DEPTH_BLOCKS: i64 = 4;
/// With few results it is cut into blocks of so many steps, whose sums take little room beside their factors.
pub const SHORT_BLOCK: i64 = 512;
/// In one iteration. The CPU fetches the rest of a wide tile's panels faster by itself.
pub const MOST_PREFETCHED_LINES: f64 = 4.0;
/// A core reads memory up to a third faster in several streams of at least so many bytes than in one.
/// From the third-level cache it is a few percent slower.
pub const FEWEST_STREAM_BYTES: f64 = 8192.0;
/// The lines that one scaled block may prefetch. With twice as many, a row of 8-bit weights takes a third longer.
pub const LONGEST_BURST: usize = 16;
/// A tap with fewer steps is quicker to compute than to test for padding.
pub const FEWEST_SKIPPED_STEPS: f64 = 32.0;
/// Steps, or groups of them, per iteration: the lanes of one vector on a machine that multiplies by lane.
pub const UNROLL: usize = 4;
/// Steps per iteration where weights are in scaled blocks: the usual block.
pub const BLOCK_UNROLL: i64 = 32;
/// How many totals of blocks are computed before the first is stored, which hides their latency on an in-order core.
pub const WAITING_STORES: usize = 6;
/// Winograd's algorithm costs code and rounding, so it must take at most this share of the direct sum's time.
pub const WINOGRAD_SHARE: f64 = 0.85;
/// That must be so many cycles.
pub const FEWEST_WINOGRAD_CYCLES: f64 = 2e5;
/// A table with shorter rows holds no embeddings, but the likes of boxes or a tree's nodes.
pub const SHORTEST_EMBEDDING: i64 = 32;

// Kernels and their tasks.

pub const MOST_STAGES: usize = 32;
/// A map that is this many times smaller than a kernel's result counts as a table.
pub const TABLE_FACTOR: f64 = 64.0;
/// Tasks come in rounds for so many threads.
pub const THREADS: i64 = 16;
/// A task has at least about this many cycles of work, or starting it would show.
pub const FEWEST_TASK_CYCLES: f64 = 4000.0;
/// A tile has rows enough that multiplying takes this many times as long as fetching the packed operand.
pub const WORK_PER_FETCH: f64 = 9.0;
/// Weights are read in order and prefetched, so a byte of them costs this many times less than one of a tensor.
pub const STREAMING_DISCOUNT: f64 = 3.0;
/// A shared tile may outgrow the second-level cache by this factor, since the third backs it.
pub const MOST_CACHE_OVERFLOW: f64 = 8.0;
/// The CPU fetches ahead well in a run of so many bytes: a head's rows in a page of state, or a block of a long sum.
pub const RUN_BYTES: f64 = 16384.0;

// Dynamic sizes.

/// A contraction with at most this many rows gets code of its own.
pub const FEW_ROWS: i64 = 2;
/// What a length is taken to be, where a layout or a loop must be chosen before any call.
pub const USUAL_LENGTH: i64 = 256;
/// An axis this long is as good as unbounded. Code for long operands suits short ones, and not the other way round.
pub const LONG_AXIS: i64 = 1024;

// The loops of one stage.

/// Vectors that are computed side by side, when each is a long chain of dependent operations.
pub const CHAINS: usize = 4;
/// The most rows, vectors or scalars that one iteration has along one axis. On x86, each row takes a scarce register.
pub const MOST_UNROLLED: usize = 8;
/// An axis that only chooses between cases is written out if it has at most this many.
pub const MOST_CASES: i64 = 9;
/// The most copies of a loop's body, for all such axes together or for the runs of a copy.
pub const MOST_COPIES: i64 = 81;
/// A reduction of at most this many steps is written out.
pub const MOST_UNROLLED_TERMS: i64 = 12;
/// Likewise for a window with a border, such as a 7×7 one.
pub const MOST_UNROLLED_TAPS: i64 = 49;
/// A window with more taps than this reads a padded copy, rather than test its borders.
pub const MOST_TESTED_TAPS: f64 = 25.0;
/// Neighbours are jammed, tests for borders and all, if they share this many loads, as 5×5 windows do.
pub const FEWEST_SHARED_LOADS: usize = 12;
/// With fewer, down to those of a 3×3 window of stride 2, that pays only away from the borders.
pub const FEWEST_WINDOW_LOADS: usize = 3;
/// Rows this many bytes apart are far from each other, and a multiple of it puts them in few sets of the cache.
pub const FAR_BYTES: f64 = 1024.0;

/// What the cost model charges for work that a machine's rates do not describe.
pub mod cycles {
    /// To load one lane alone and blend it into a vector.
    pub const LANE: f64 = 0.7;
    /// For one lane of a square that is transposed in registers.
    pub const TRANSPOSED_LANE: f64 = 0.45;
    /// To load, permute and blend one of the few vectors that hold a strided one's lanes, or to check a lookup.
    pub const PIECE: f64 = 1.2;
    /// How many times longer a multiply-add takes in a plain loop than in a register tile.
    pub const UNTILED_FACTOR: f64 = 1.5;
    /// To test a border once per vector.
    pub const BORDER: f64 = 0.25;
    /// To count a loop, and likewise to store a vector of results.
    pub const STEP: f64 = 1.0;
    /// What a register tile adds to each step, and to that for each row, whose load is not quite free.
    pub const TILE_STEP: f64 = 0.15;
    pub const TILE_ROW: f64 = 0.025;
    /// A step's share of what each row takes per block of four-bit weights: three pointers, a scale and an offset.
    pub const NIBBLE_ROW_OPERATIONS: f64 = 0.75;
    /// To transform and move one vector of a Winograd tile.
    pub const WINOGRAD_TRANSFORM: f64 = 4.5;
    /// To find a row's scale for a 16-bit product, and what each of its vectors adds to that and to being rounded.
    pub const ROW_NORM: f64 = 15.0;
    pub const SCALED_VECTOR: f64 = 4.0;
    /// The work that hides the divisions by which a row's number becomes its indices.
    pub const HIDES_DIVISION: f64 = 150.0;
    /// Of arithmetic and memory traffic, the share of the shorter that does not hide behind the longer.
    pub const EXPOSED_SHARE: f64 = 0.3;
    /// The arithmetic operations in a polynomial such as that of `exp`.
    pub const FUNCTION_OPERATIONS: f64 = 14.0;

    pub const RESULT: f64 = 2.0 * STEP;
}
