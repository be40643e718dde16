//! The schedule's verifier must notice each way in which a schedule can be broken.

use crate::case::Case;
use aotc_ir::{
    Tables,
    schedule::{Epilogue, Item, Jam, Kernel, RegisterTile, Schedule, Shape, Stage},
};
use aotc_targets::Cpu;

const PRODUCT: &str = r#"
const w1: f32[24, 40] = data
t0: f32[30, 24] = input "x"
t2: f32[30, 40] = contract(r0<24: t0[i0, r0] * w1[r0, i1])
output "y" = t2"#;

/// One kernel, in which the sums are local.
const NORM: &str = r#"
t0: f32[512, 512] = input "x"
t1: f32[512] = sum(r0<512: t0[i0, r0])
t2: f32[512, 512] = (t0[i0, i1] / t1[i0])
output "y" = t2"#;

/// Two kernels, since every result reads all the sums.
const CHAIN: &str = r#"
t0: f32[512, 512] = input "x"
t1: f32[512] = sum(r0<512: t0[i0, r0])
t2: f32[512, 512] = (t1[i1] / t1[i0])
output "y" = t2"#;

const DYNAMIC_PRODUCT: &str = r#"
const w1: f32[256, 256] = data
t0: f32[n, 256] = input "x"
t2: f32[n, 256] = contract(r0<256: t0[i0, r0] * w1[r0, i1])
output "y" = t2"#;

/// Only libm has this function.
const SCALAR: &str = r#"
t0: f64[8, 64] = input "x"
t1: f64[8, 64] = asinh(t0[i0, i1])
output "y" = t1"#;

fn is_rejected(graph: &str, cause: &str, damage: impl FnOnce(&mut Schedule)) {
    Tables::scope(|| {
        let case = Case::new("passes schedule\ncpu x86-64-v3").unwrap();
        let mut schedule = case.schedule(&case.read(graph).unwrap()).unwrap();
        assert_eq!(schedule.verify(&case.machine), Ok(()));
        damage(&mut schedule);
        let message = schedule.verify(&case.machine).expect_err("the schedule is broken");
        assert!(message.contains(cause), "{message:?} does not say {cause:?}");
    });
}

fn first_kernel(schedule: &mut Schedule) -> &mut Kernel {
    let Item::Kernel(kernel) = &mut schedule.items[0] else { panic!("the graph has only maps") };
    kernel
}

fn root(schedule: &mut Schedule) -> &mut Stage {
    first_kernel(schedule).stages.last_mut().unwrap()
}

fn tile(schedule: &mut Schedule) -> &mut RegisterTile {
    let Shape::Tiles(tile, _) = &mut root(schedule).loops.shape else { panic!("a product has register tiles") };
    tile
}

#[test]
fn a_tensor_must_be_written_before_it_is_read() {
    let cause = "may be read before it is written";
    is_rejected(CHAIN, cause, |schedule| schedule.items.reverse());
    is_rejected(CHAIN, cause, |schedule| schedule.items.truncate(1));
    is_rejected(CHAIN, cause, |schedule| root(schedule).is_local = true);
    is_rejected(NORM, cause, |schedule| first_kernel(schedule).stages.reverse());
}

#[test]
fn variants_must_cover_every_size() {
    is_rejected(DYNAMIC_PRODUCT, "may be read before it is written", |schedule| schedule.items.truncate(1));
}

#[test]
fn a_stage_must_stay_in_its_tile() {
    is_rejected(NORM, "reads outside its tile", |schedule| root(schedule).shared = vec![vec![1]]);
    is_rejected(NORM, "lacks an axis for a block", |schedule| first_kernel(schedule).blocks.push(1.into()));
}

#[test]
fn loops_must_suit_their_formula() {
    let shaped = |shape: Shape| move |schedule: &mut Schedule| root(schedule).loops.shape = shape;
    let jam = Some(Jam { axis: 1, count: 2, tap: None, peels: false, prefetches: false });
    is_rejected(SCALAR, "has no vector form", shaped(Shape::VECTOR));
    is_rejected(NORM, "is unrolled along no outer axis", shaped(Shape::Vectors { unroll: 1, jam }));
    is_rejected(NORM, "is unrolled along no outer axis", shaped(Shape::Transposing { across: 1 }));
    is_rejected(PRODUCT, "has a contraction and no register tiles", shaped(Shape::SCALAR));

    is_rejected(NORM, "has register tiles and no contraction", |schedule| {
        let case = Case::new("passes schedule\ncpu x86-64-v3").unwrap();
        let foreign = *tile(&mut case.schedule(&case.read(PRODUCT).unwrap()).unwrap());
        root(schedule).loops.shape = Shape::Tiles(foreign, Epilogue::InRegisters);
    });
}

#[test]
fn register_tiles_must_fit_the_registers_and_the_panels() {
    is_rejected(PRODUCT, "needs more registers", |schedule| tile(schedule).rows = 17);
    is_rejected(PRODUCT, "is packed for another instruction", |schedule| {
        tile(schedule).rows = 1;
        tile(schedule).dot = Cpu::named("x86-64-v3").machine().integer_dot(|_| true);
    });
    is_rejected(PRODUCT, "reads past its panels", |schedule| {
        tile(schedule).rows = 1;
        tile(schedule).vectors = 7;
    });
    is_rejected(PRODUCT, "is cut inside a register tile", |schedule| {
        root(schedule).shared = vec![vec![1]];
        first_kernel(schedule).blocks = vec![3.into()];
    });
}
