//! Finds the edge in a picture that is dark on the left. `build.rs` compiles the models into this program.

use aotc_loader::{Error, Tensor};

fn main() -> Result<(), Error> {
    let library = aotc_loader::linked!("edges")?;
    let mut context = library.context(1)?;

    let image = [0.0_f32, 0.0, 0.0, 1.0, 1.0, 1.0].repeat(3);
    let outputs = context.run(&[Tensor::new(&[1, 1, 3, 6], &image)?])?;
    let strength = outputs[0].values::<f32>()?;

    let middle_row = &strength[6..12];
    println!("{}: {middle_row:?}", outputs[0]);
    assert_eq!(middle_row, [0.0, 0.0, 4.0, 4.0, 0.0, 4.0]);

    // A library of two entries, which blurs the picture first.
    let mut filters = aotc_loader::linked!("filters", "blur", "edges")?.context(1)?;
    let blurred = filters.run_entry("blur", &[Tensor::new(&[1, 1, 3, 6], &image)?])?.remove(0).into_owned();
    let outputs = filters.run_entry("edges", &[blurred])?;
    let softer = outputs[0].values::<f32>()?[8];
    println!("after blurring: {softer}");
    assert!(0.0 < softer && softer < 4.0);
    Ok(())
}
