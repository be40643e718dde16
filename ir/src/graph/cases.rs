//! Views between the forms that one tensor has in several cases, which differ in their axes of size 1.

use super::{Case, GraphBuilder};
use crate::{Dim, Expr, Tensor};

/// One tensor that stands for all cases of another.
pub struct Merged {
    pub tensor: Tensor,
    /// For each axis, the condition that the case has it.
    pub presence: Vec<Dim>,
}

impl GraphBuilder {
    /// `x` with another `shape`. Its axis `i` is axis `axes[i]` of that, or is read at 0.
    pub fn view(&mut self, x: Tensor, shape: &[Dim], axes: &[Option<usize>]) -> Tensor {
        self.map(shape, |at| x.at(&Vec::from_iter(axes.iter().map(|axis| axis.map_or(0.into(), |axis| at[axis])))))
    }

    /// `x` with axes of size 1 added, for use only `when` a condition holds. It has the rank of `template`,
    /// and as many of its extents as it can.
    pub fn widened(&mut self, x: Tensor, when: Dim, template: &[Dim]) -> Tensor {
        let case = Case::assume(when);
        let places = case.places(&x.shape(), template);
        let mut shape = vec![Dim::from(1); template.len()];
        places.iter().zip(x.shape().iter()).for_each(|(&place, &extent)| shape[place] = extent);
        for (extent, &wanted) in shape.iter_mut().zip(template) {
            if case.are_equal(*extent, wanted) {
                *extent = wanted;
            }
        }
        drop(case);
        self.view(x, &shape, &Vec::from_iter(places.into_iter().map(Some)))
    }

    /// The tensor that is, but for axes of size 1, that of the case that holds. One of them must.
    pub fn merged(&mut self, cases: &[(Dim, Tensor)]) -> Merged {
        let widest = cases.iter().rev().max_by_key(|(_, x)| x.rank()).expect("there is a case").1;
        let template = widest.shape();
        let mut shape = template.to_vec();
        let mut presence = vec![Dim::from(1); shape.len()];
        let mut exceptions = Vec::new();
        for &(when, x) in cases.iter().filter(|&&(_, x)| x != widest) {
            let wide = self.widened(x, when, &template);
            let mut case = Case::assume(when);
            let places = case.places(&x.shape(), &template);
            if wide.shape() != template || !case.have_same_elements(widest, wide) {
                exceptions.push((when, wide));
            }
            for axis in 0..shape.len() {
                shape[axis] = shape[axis] + when * (wide.dim(axis) - template[axis]);
                presence[axis] = presence[axis] - when * i64::from(!places.contains(&axis));
            }
        }
        for (extent, _) in shape.iter_mut().zip(template.iter()).filter(|(extent, usual)| extent != usual) {
            *extent = self.abbreviated(*extent);
        }
        let tensor = self.map(&shape, |at| {
            exceptions.iter().fold(widest.at(at), |usual, &(when, x)| Expr::guard(when, x.at(at), usual))
        });
        Merged { tensor, presence }
    }
}
