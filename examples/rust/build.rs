fn main() {
    let mut options = aotc::Options::default();
    options.prefix = "edges".into();
    if let Err(error) = aotc::build("../models/edges.onnx", &options) {
        panic!("{error}");
    }
}
