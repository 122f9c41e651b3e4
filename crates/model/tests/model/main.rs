mod batching;
mod checkpoints;
mod lora;
mod methods;
mod pytorch;
mod sampling;
mod support;
