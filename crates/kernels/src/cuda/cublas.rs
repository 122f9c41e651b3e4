//! Matrix products, in cuBLASLt. Its matrices are stored by columns, so it sees each of ours transposed, and
//! is asked for outputᵀ = rightᵀ · leftᵀ.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use cudarc::cublaslt::sys::{
    cublasComputeType_t as ComputeType, cublasLtEpilogue_t as Epilogue, cublasLtMatmulAlgo_t as Algorithm,
    cublasLtMatmulDescAttributes_t as Attribute, cublasLtMatmulHeuristicResult_t as Heuristic,
    cublasLtMatmulPreferenceAttributes_t as Preference, cublasLtReductionScheme_t as Reduction,
    cublasStatus_t, cudaDataType,
};
use cudarc::driver::sys::CUstream;

use super::arena::Allocation;
use super::device::{Context, capture_lock};
use super::libraries::{Place, Releases, functions};
use super::product::{Form, Product};
use crate::error::cuda::{Error, Result};
use crate::version::Version;
use crate::{DType, Shape};

/// What NVIDIA recommends for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;
/// Nearly every micro-batch has a new number of rows, so plans would pile up.
const MOST_PLANS: usize = 4096;
const NOT_SUPPORTED: Status = cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED as Status;
const OUT_OF_MEMORY: Status = cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED as Status;

type Status = c_int;
/// Any of cuBLAS's opaque objects.
type Object = *mut c_void;
type Destroy = unsafe extern "C" fn(Object) -> Status;

functions! {
    struct Functions {
        fn cublasLtGetVersion() -> usize;
        fn cublasLtGetStatusName(Status) -> *const c_char;
        fn cublasLtCreate(*mut Object) -> Status;
        fn cublasLtDestroy(Object) -> Status;
        fn cublasLtMatrixLayoutCreate(*mut Object, cudaDataType, u64, u64, i64) -> Status;
        fn cublasLtMatrixLayoutDestroy(Object) -> Status;
        fn cublasLtMatmulDescCreate(*mut Object, ComputeType, cudaDataType) -> Status;
        fn cublasLtMatmulDescDestroy(Object) -> Status;
        fn cublasLtMatmulDescSetAttribute(Object, Attribute, *const c_void, usize) -> Status;
        fn cublasLtMatmulPreferenceCreate(*mut Object) -> Status;
        fn cublasLtMatmulPreferenceDestroy(Object) -> Status;
        fn cublasLtMatmulPreferenceSetAttribute(Object, Preference, *const c_void, usize) -> Status;
        fn cublasLtMatmulAlgoGetHeuristic(
            Object, Object, Object, Object, Object, Object, Object, c_int, *mut Heuristic, *mut c_int,
        ) -> Status;
        fn cublasLtMatmul(
            Object, Object, *const f32, u64, Object, u64, Object, *const f32, u64, Object, u64, Object,
            *const Algorithm, u64, usize, CUstream,
        ) -> Status;
    }
}

#[derive(Clone, Copy)]
pub(super) struct CublasLibrary(Functions);

impl CublasLibrary {
    pub const NAME: &str = "cuBLAS";

    /// `likeliest` is searched first. cuBLAS doesn't say which cards it knows, but one that was installed together
    /// with a compiler for this card will.
    pub fn find(releases: Releases, likeliest: Place) -> Result<Self> {
        let places = [likeliest].into_iter().chain(Place::ALL);
        let copies = |place: Place| {
            releases.newest_first().flat_map(move |major| place.open(format!("libcublasLt.so.{major}")))
        };
        let found = places.flat_map(copies).find_map(|(_, library)| Functions::of(library));
        found.map(Self).ok_or(releases.missing(Self::NAME))
    }

    pub fn version(&self) -> Version {
        // SAFETY: the call has no arguments.
        let number = unsafe { (self.0.cublasLtGetVersion)() } as i32;
        Version { major: number / 10_000, minor: number % 10_000 / 100 }
    }
}

/// One of cuBLAS's objects, and the function that destroys it.
struct Owned(Object, Destroy);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the object is alive, and is not used again.
        unsafe { (self.1)(self.0) };
    }
}

struct Plan {
    description: Owned,
    /// Of right, left and the output.
    layouts: [Owned; 3],
    algorithm: Algorithm,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Started,
    /// cuBLAS has no algorithm for the product, and has done nothing.
    Refused,
}

pub(super) struct Cublas {
    functions: Functions,
    /// By form, and whether there is a bias. `None` where there is no algorithm.
    plans: HashMap<(Form, bool), Option<Plan>>,
    workspace: Allocation,
    handle: Object,
}

impl Cublas {
    pub fn new(CublasLibrary(functions): CublasLibrary, context: Context) -> Result<Self> {
        let workspace = Allocation::new(context, WORKSPACE_BYTES)?;
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to a live handle.
        functions.check(unsafe { (functions.cublasLtCreate)(&mut handle) })?;
        Ok(Self { functions, plans: HashMap::new(), workspace, handle })
    }

    /// # Safety
    /// The product's addresses must hold what its form says, and the stream's context must be bound.
    pub unsafe fn multiply(&mut self, product: &Product, stream: CUstream) -> Result<Outcome> {
        let key = (product.form, product.bias.is_some());
        if !self.plans.contains_key(&key) {
            if self.plans.len() == MOST_PLANS {
                self.plans.clear();
            }
            self.plans.insert(key, self.plan(product)?);
        }
        let Some(Plan { description, layouts: [right, left, output], algorithm }) = &self.plans[&key] else {
            return Ok(Outcome::Refused);
        };
        // SAFETY: the caller vouches for the addresses. The scales are float32, as the description says, and
        // the workspace is used by one stream.
        let status = unsafe {
            if let Some(bias) = product.bias {
                self.functions.describe(description, Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
            }
            (self.functions.cublasLtMatmul)(
                self.handle,
                description.0,
                &1.0,
                product.right,
                right.0,
                product.left,
                left.0,
                &f32::from(product.addend.is_some()),
                product.addend.unwrap_or(product.output),
                output.0,
                product.output,
                output.0,
                algorithm,
                self.workspace.address,
                WORKSPACE_BYTES,
                stream,
            )
        };
        if status == NOT_SUPPORTED {
            return Ok(Outcome::Refused);
        }
        self.functions.check(status).map(|()| Outcome::Started)
    }

    fn plan(&self, product: &Product) -> Result<Option<Plan>> {
        let functions = &self.functions;
        let form = product.form;
        let layouts = [
            functions.layout(form.right.stored(), form.factor_type)?,
            functions.layout(form.left.stored(), form.factor_type)?,
            functions.layout(form.output(), form.output_type)?,
        ];
        let description = functions.description(product)?;
        let preference = functions.preference()?;
        let [right, left, output] = layouts.each_ref().map(|layout| layout.0);
        let mut count = 0;
        // SAFETY: zeros are a valid result, the objects are alive, and there is room for the one result asked for.
        let (status, best) = unsafe {
            let mut best: Heuristic = std::mem::zeroed();
            let status = (functions.cublasLtMatmulAlgoGetHeuristic)(
                self.handle,
                description.0,
                right,
                left,
                output,
                output,
                preference.0,
                1,
                &mut best,
                &mut count,
            );
            (status, best)
        };
        if status == NOT_SUPPORTED {
            return Ok(None);
        }
        functions.check(status)?;
        Ok((count > 0).then_some(Plan { description, layouts, algorithm: best.algo }))
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // cuBLAS waits for the whole device here.
        let _lock = capture_lock();
        // SAFETY: the handle is alive, and is not used again.
        unsafe { (self.functions.cublasLtDestroy)(self.handle) };
    }
}

impl Functions {
    fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: cuBLAS gives a static string for any status.
        let name = unsafe { CStr::from_ptr((self.cublasLtGetStatusName)(status)) };
        Err(Error::Cublas {
            status: name.to_string_lossy().into(),
            is_out_of_memory: status == OUT_OF_MEMORY,
        })
    }

    fn create(&self, destroy: Destroy, create: impl FnOnce(&mut Object) -> Status) -> Result<Owned> {
        let mut object = ptr::null_mut();
        self.check(create(&mut object))?;
        Ok(Owned(object, destroy))
    }

    fn layout(&self, Shape { rows, columns }: Shape, dtype: DType) -> Result<Owned> {
        let dtype = match dtype {
            DType::F32 => cudaDataType::CUDA_R_32F,
            DType::F16 => unreachable!("no buffer on a GPU is float16"),
            DType::BF16 => cudaDataType::CUDA_R_16BF,
        };
        // SAFETY: the pointer is to a live handle.
        self.create(self.cublasLtMatrixLayoutDestroy, |layout| unsafe {
            (self.cublasLtMatrixLayoutCreate)(layout, dtype, columns as u64, rows as u64, columns as i64)
        })
    }

    fn description(&self, product: &Product) -> Result<Owned> {
        let transposes_a = i32::from(product.form.right.is_transposed());
        let transposes_b = i32::from(product.form.left.is_transposed());
        // SAFETY: the pointer is to a live handle, and each attribute has the type that cuBLAS documents for it.
        unsafe {
            let description = self.create(self.cublasLtMatmulDescDestroy, |object| {
                (self.cublasLtMatmulDescCreate)(
                    object,
                    ComputeType::CUBLAS_COMPUTE_32F,
                    cudaDataType::CUDA_R_32F,
                )
            })?;
            self.describe(&description, Attribute::CUBLASLT_MATMUL_DESC_TRANSA, transposes_a)?;
            self.describe(&description, Attribute::CUBLASLT_MATMUL_DESC_TRANSB, transposes_b)?;
            if let Some(bias) = product.bias {
                let epilogue = Epilogue::CUBLASLT_EPILOGUE_BIAS as u32;
                self.describe(&description, Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
                self.describe(&description, Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
            }
            Ok(description)
        }
    }

    fn preference(&self) -> Result<Owned> {
        // Where a sum is split between blocks, its parts must be kept in float32 too.
        let reduction = Reduction::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        // SAFETY: as in `description`.
        unsafe {
            let preference = self.create(self.cublasLtMatmulPreferenceDestroy, |object| {
                (self.cublasLtMatmulPreferenceCreate)(object)
            })?;
            self.prefer(
                &preference,
                Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                WORKSPACE_BYTES as u64,
            )?;
            self.prefer(&preference, Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction)?;
            Ok(preference)
        }
    }

    /// # Safety
    /// `T` must be the attribute's type.
    unsafe fn describe<T>(&self, of: &Owned, attribute: Attribute, value: T) -> Result<()> {
        let pointer = ptr::from_ref(&value).cast();
        // SAFETY: cuBLAS copies the value.
        self.check(unsafe { (self.cublasLtMatmulDescSetAttribute)(of.0, attribute, pointer, size_of::<T>()) })
    }

    /// # Safety
    /// `T` must be the attribute's type.
    unsafe fn prefer<T>(&self, of: &Owned, attribute: Preference, value: T) -> Result<()> {
        let pointer = ptr::from_ref(&value).cast();
        // SAFETY: cuBLAS copies the value.
        self.check(unsafe {
            (self.cublasLtMatmulPreferenceSetAttribute)(of.0, attribute, pointer, size_of::<T>())
        })
    }
}
