fn main() {
    if let Err(error) = compile() {
        panic!("{error}");
    }
}

fn compile() -> Result<(), aotc::Error> {
    let mut options = aotc::Options::default();
    options.prefix = "edges".into();
    aotc::build("../models/edges.onnx", &options)?;

    options.prefix = "filters".into();
    aotc::build_entries(&[("blur", "../models/blur.onnx"), ("edges", "../models/edges.onnx")], &options)
}
