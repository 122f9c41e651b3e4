mod batching;
mod checkpoints;
mod folders;
mod lora;
mod methods;
mod pytorch;
mod sampling;
mod support;
