//! The functions that an answer may name.

use num_complex::Complex64;

type Function = fn(Complex64) -> Complex64;

pub(super) fn function(name: &str) -> Option<Function> {
    Some(match name {
        "sin" => Complex64::sin,
        "cos" => Complex64::cos,
        "tan" => Complex64::tan,
        "cot" => |angle| angle.cos() / angle.sin(),
        "sec" => |angle| angle.cos().inv(),
        "csc" => |angle| angle.sin().inv(),
        "arcsin" => Complex64::asin,
        "arccos" => Complex64::acos,
        "arctan" => Complex64::atan,
        "ln" => Complex64::ln,
        "log" => Complex64::log10,
        "exp" => Complex64::exp,
        _ => return None,
    })
}
