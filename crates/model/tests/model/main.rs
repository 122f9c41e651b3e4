mod batching;
mod checkpoints;
mod methods;
mod pytorch;
mod sampling;
mod support;
