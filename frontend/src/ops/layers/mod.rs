//! The layers of networks that are not particular to images.

pub mod attention;
pub mod linear_attention;
pub mod loss;
pub mod ngrams;
pub mod normalization;
pub mod recurrent;
pub mod retired;
