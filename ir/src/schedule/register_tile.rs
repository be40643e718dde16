//! The shape of a contraction's innermost tile, derived from the machine's registers.

use crate::{DType, Dim, Dot, Machine, Tensor};

/// Rows have a pointer each, and x86 has few registers for those.
const MOST_ROWS: usize = 8;
const MOST_VECTORS: usize = 8;
/// Independent sums that keep two multiply-add units of four cycles' latency busy.
const SUMS_IN_FLIGHT: f64 = 8.0;

/// `rows × vectors` sums that stay in registers.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct RegisterTile {
    pub rows: usize,
    pub vectors: usize,
    /// The instruction that the vector operand is packed for, if it is one of integers.
    pub dot: Option<Dot>,
    /// Whether the packed operand is a constant too large to stay in cache.
    pub streams_weights: bool,
    /// Whether all its panels fit the cache together, so that each tile of rows can visit them in turn.
    pub keeps_rows: bool,
    /// Whether a tap may be left out where it meets only zeros of padding.
    pub skips_padding: bool,
}

/// The maps that are contractions.
pub type RegisterTiles = rustc_hash::FxHashMap<Tensor, RegisterTile>;

impl RegisterTile {
    pub fn choose(machine: &Machine, rows: i64, columns: i64, dtype: DType, dot: Option<Dot>) -> Self {
        // NEON's integer broadcasts come from a general register, one per cycle, in which four products can start.
        let most_rows = if machine.has_fma_by_lane && dot.is_some() { 6 } else { MOST_ROWS };
        let machine = &match dtype {
            DType::F32 => *machine,
            _ => Machine {
                has_fma: matches!(dot, Some(Dot::SignedQuads | Dot::MixedQuads)),
                has_fma_by_lane: false,
                ..*machine
            },
        };
        let shapes = (1..=MOST_VECTORS).flat_map(|vectors| {
            (1..=most_rows).map(move |rows| Self {
                rows,
                vectors,
                dot,
                streams_weights: false,
                keeps_rows: false,
                skips_padding: false,
            })
        });
        let cost = |tile: &Self| tile.cost(machine, rows.max(1) as f64, columns.max(1) as f64);
        // A tile reads whole vectors past the last column, but not past the last panel.
        let stays_inside = |tile: &Self| {
            let padded = |width: usize| (columns.max(1) as usize).next_multiple_of(width);
            machine.panel_columns.is_none_or(|panel| padded(tile.vectors * machine.lanes) <= padded(panel))
        };
        shapes
            .filter(|tile| tile.registers(machine) <= machine.vector_registers && stays_inside(tile))
            .min_by(|a, b| cost(a).total_cmp(&cost(b)))
            .expect("a 1×1 tile fits")
    }

    /// The sums, one operand of a step, one register for the other, and one for a product that is not fused.
    fn registers(self, machine: &Machine) -> usize {
        let held = if machine.has_fma_by_lane { self.rows } else { self.rows.min(self.vectors) };
        self.rows * self.vectors + held + 1 + usize::from(!machine.has_fma)
    }

    /// Issue slots per step of the whole product. Loads add a little, so that they break ties, and
    /// those of vectors count for more, because they come from further away.
    fn cost(self, machine: &Machine, rows: f64, columns: f64) -> f64 {
        let tiles = (rows / self.rows as f64).ceil();
        let vectors = self.vectors as f64;
        let height = rows / tiles;
        let slots = (height * vectors).max(height + vectors).max(SUMS_IN_FLIGHT) + 0.05 * height + 0.2 * vectors + 0.3;
        slots * tiles * (columns / (vectors * machine.lanes as f64)).ceil()
    }

    /// `(how many, of what height)` for the tiles that cover `rows`. Two heights make a known count
    /// come out even; otherwise the last tile repeats its last row.
    pub fn cover(self, rows: Dim) -> Vec<(Dim, usize)> {
        let tiles = rows.div_ceil(self.rows);
        let (Some(rows), Some(count)) = (rows.constant(), tiles.constant().filter(|&count| count > 0)) else {
            return vec![(tiles, self.rows)];
        };
        let height = (rows + count - 1) / count;
        let short = count * height - rows;
        if short * 64 <= rows {
            vec![(tiles, height as usize)]
        } else {
            vec![((count - short).into(), height as usize), (short.into(), height as usize - 1)]
        }
    }
}
