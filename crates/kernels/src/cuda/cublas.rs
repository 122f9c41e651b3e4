//! Matrix products, in cuBLASLt. Its matrices are stored by columns, so it sees each of ours transposed, and
//! is asked for outputᵀ = rightᵀ · leftᵀ.

use std::collections::HashMap;
use std::ffi::c_void;

use cudarc::cublaslt::result as lt;
use cudarc::cublaslt::sys::{
    self, cublasLtMatmulDescAttributes_t as Attribute, cublasLtMatmulPreferenceAttributes_t as Preference,
    cudaDataType,
};
use cudarc::driver::sys::CUstream;

use super::arena::Allocation;
use super::device::{Context, capture_lock};
use crate::error::cuda::Result;
use crate::{DType, Shape};

/// What NVIDIA recommends for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;
/// Nearly every micro-batch has a new number of rows, so plans would pile up.
const MOST_PLANS: usize = 4096;

/// `output = left · right + bias + addend`, by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Product {
    pub form: Form,
    pub left: u64,
    pub right: u64,
    pub output: u64,
    /// Like the output, and may be the output itself.
    pub addend: Option<u64>,
    /// One row of the output's type.
    pub bias: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Form {
    pub left: Factor,
    pub right: Factor,
    pub factor_type: DType,
    pub output_type: DType,
}

/// With its shape as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Factor {
    Plain(Shape),
    Transposed(Shape),
}

impl Factor {
    fn stored(self) -> Shape {
        let (Self::Plain(shape) | Self::Transposed(shape)) = self;
        shape
    }

    pub fn shape(self) -> Shape {
        match self {
            Self::Plain(shape) => shape,
            Self::Transposed(shape) => Shape::new(shape.columns, shape.rows),
        }
    }

    /// A `cublasOperation_t`.
    fn operation(self) -> i32 {
        matches!(self, Self::Transposed(_)).into()
    }
}

impl Form {
    pub fn output(self) -> Shape {
        assert_eq!(self.left.shape().columns, self.right.shape().rows);
        Shape::new(self.left.shape().rows, self.right.shape().columns)
    }
}

/// One of cuBLAS's objects, and the function that destroys it.
struct Owned<T>(*mut T, unsafe fn(*mut T) -> std::result::Result<(), lt::CublasError>);

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is alive, and is not used again.
        let _ = unsafe { (self.1)(self.0) };
    }
}

struct Plan {
    description: Owned<sys::cublasLtMatmulDescOpaque_t>,
    /// Of right, left and the output.
    layouts: [Owned<sys::cublasLtMatrixLayoutOpaque_t>; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
}

pub(super) struct Cublas {
    /// By form, and whether there is a bias.
    plans: HashMap<(Form, bool), Plan>,
    workspace: Allocation,
    handle: Owned<sys::cublasLtContext>,
}

impl Cublas {
    pub fn new(context: Context) -> Result<Self> {
        let workspace = Allocation::new(context, WORKSPACE_BYTES)?;
        Ok(Self { plans: HashMap::new(), workspace, handle: Owned(lt::create_handle()?, destroy_handle) })
    }

    /// # Safety
    /// The product's addresses must hold what its form says, and the stream's context must be bound.
    pub unsafe fn multiply(&mut self, product: &Product, stream: CUstream) -> Result<()> {
        let key = (product.form, product.bias.is_some());
        if !self.plans.contains_key(&key) {
            if self.plans.len() == MOST_PLANS {
                self.plans.clear();
            }
            self.plans.insert(key, self.plan(product)?);
        }
        let Plan { description, layouts: [right, left, output], algorithm } = &self.plans[&key];
        let alpha = 1f32;
        let beta = f32::from(product.addend.is_some());
        // SAFETY: the caller vouches for the addresses. The scales are float32, as the description says, and
        // the workspace is used by one stream.
        unsafe {
            if let Some(bias) = product.bias {
                describe(description, Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
            }
            Ok(lt::matmul(
                self.handle.0,
                description.0,
                untyped(&alpha),
                untyped(&beta),
                product.right as _,
                right.0,
                product.left as _,
                left.0,
                product.addend.unwrap_or(product.output) as _,
                output.0,
                product.output as _,
                output.0,
                algorithm,
                self.workspace.address as _,
                WORKSPACE_BYTES,
                stream.cast(),
            )?)
        }
    }

    fn plan(&self, product: &Product) -> Result<Plan> {
        let form = product.form;
        let layouts = [
            layout(form.right.stored(), form.factor_type)?,
            layout(form.left.stored(), form.factor_type)?,
            layout(form.output(), form.output_type)?,
        ];
        let description =
            lt::create_matmul_desc(sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, cudaDataType::CUDA_R_32F)?;
        let description = Owned(description, lt::destroy_matmul_desc);
        let preference = Owned(lt::create_matmul_pref()?, lt::destroy_matmul_pref);
        // Where a sum is split between blocks, its parts must be kept in float32 too.
        let reduction = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;

        // SAFETY: the objects are alive, and each attribute has the type that cuBLAS documents for it.
        let found = unsafe {
            describe(&description, Attribute::CUBLASLT_MATMUL_DESC_TRANSA, form.right.operation())?;
            describe(&description, Attribute::CUBLASLT_MATMUL_DESC_TRANSB, form.left.operation())?;
            if let Some(bias) = product.bias {
                let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32;
                describe(&description, Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
                describe(&description, Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
            }
            prefer(
                &preference,
                Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                WORKSPACE_BYTES as u64,
            )?;
            prefer(&preference, Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction)?;
            let [right, left, output] = layouts.each_ref().map(|layout| layout.0);
            lt::get_matmul_algo_heuristic(
                self.handle.0,
                description.0,
                right,
                left,
                output,
                output,
                preference.0,
            )?
        };
        Ok(Plan { description, layouts, algorithm: found.algo })
    }
}

/// # Safety
/// The handle must be alive, and must not be used again.
unsafe fn destroy_handle(handle: sys::cublasLtHandle_t) -> std::result::Result<(), lt::CublasError> {
    // cuBLAS waits for the whole device here.
    let _lock = capture_lock();
    // SAFETY: the caller vouches for the handle.
    unsafe { lt::destroy_handle(handle) }
}

fn layout(shape: Shape, dtype: DType) -> Result<Owned<sys::cublasLtMatrixLayoutOpaque_t>> {
    let dtype = match dtype {
        DType::F32 => cudaDataType::CUDA_R_32F,
        DType::F16 => unreachable!("no buffer on a GPU is float16"),
        DType::BF16 => cudaDataType::CUDA_R_16BF,
    };
    let layout =
        lt::create_matrix_layout(dtype, shape.columns as u64, shape.rows as u64, shape.columns as i64)?;
    Ok(Owned(layout, lt::destroy_matrix_layout))
}

fn untyped<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}

/// # Safety
/// `T` must be the attribute's type.
unsafe fn describe<T>(
    of: &Owned<sys::cublasLtMatmulDescOpaque_t>,
    attribute: Attribute,
    value: T,
) -> Result<()> {
    // SAFETY: cuBLAS copies the value.
    Ok(unsafe { lt::set_matmul_desc_attribute(of.0, attribute, untyped(&value), size_of::<T>()) }?)
}

/// # Safety
/// `T` must be the attribute's type.
unsafe fn prefer<T>(
    of: &Owned<sys::cublasLtMatmulPreferenceOpaque_t>,
    attribute: Preference,
    value: T,
) -> Result<()> {
    // SAFETY: cuBLAS copies the value.
    Ok(unsafe { lt::set_matmul_pref_attribute(of.0, attribute, untyped(&value), size_of::<T>()) }?)
}
