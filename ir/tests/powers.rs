//! Constant exponents that become products and roots, against `pow`.

use aotc_ir::{Binary, DType, Dim, Expr, Node, Tables, Var};

#[test]
fn small_multiples_of_a_quarter_agree_with_pow() {
    let _tables = Tables::open();
    let magnitudes = [0.0, 1.0, 16.0, 0.3, 7.7, 3e-10, 2e-30, 1e9, 3e38, f32::INFINITY, f32::NAN];
    // The base is a constant only once the power is built.
    let unknown = Var::index("i", 2);
    for x in magnitudes.into_iter().flat_map(|x| [x, -x]) {
        let base = Expr::condition(Dim::from(unknown).at_least(1)).select(Expr::float(DType::F32, x.into()), 5.0);
        for exponent in (-17..=17).map(|quarters| f64::from(quarters) / 4.0) {
            let power = base.pow(exponent);
            assert_eq!(matches!(power.node(), Node::Binary(Binary::Pow, ..)), exponent.abs() > 4.0);
            let actual = f32::from_bits(power.substitute(&[(unknown, 1.into())]).as_constant().unwrap() as u32);
            let exact = f64::from(x).powf(exponent) as f32;
            let is_close = exact.is_finite() && (actual - exact).abs() <= 4.0 * f32::EPSILON * exact.abs();
            let is_right = (is_close || actual == exact) && actual.is_sign_negative() == exact.is_sign_negative();
            let is_tiny = actual.abs().max(exact.abs()) < f32::MIN_POSITIVE && exact != 0.0 && !actual.is_nan();
            assert!(
                is_right || is_tiny || (actual.is_nan() && exact.is_nan()),
                "{x}^{exponent} is {exact}, not {actual}"
            );
        }
    }
}
