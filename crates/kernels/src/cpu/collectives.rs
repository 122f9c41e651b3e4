//! Sums and gathers between ranks, for buffers on the host.

use super::Cpu;
use super::buffer::Buffer;
use crate::{Collectives, HostCollectives, PendingSum, Result, Shape, Shard, profile};

impl<T: HostCollectives> Collectives<Cpu> for T {
    fn shard(&self) -> Shard {
        HostCollectives::shard(self)
    }

    fn largest(&self, own: usize) -> Result<usize> {
        Ok(HostCollectives::largest(self, own))
    }

    fn own_part(&self, cpu: &Cpu, whole: &Buffer) -> Result<Buffer> {
        let shard = HostCollectives::shard(self);
        padded(cpu, &whole.values()[shard.range(whole.shape)], shard.part_shape(whole.shape))
    }

    fn start_sum(&self, cpu: &Cpu, whole: Buffer) -> Result<PendingSum<Cpu>> {
        let _timer = profile::kernel("reduce-scatter");
        let shard = HostCollectives::shard(self);
        let mut part = Buffer::new(&cpu.arena, shard.part_shape(whole.shape))?;
        let all = Shape::new(shard.ranks, part.shape.elements());
        let even = (all.elements() != whole.shape.elements())
            .then(|| padded(cpu, whole.values(), all))
            .transpose()?;
        self.reduce_scatter(even.as_ref().unwrap_or(&whole).values(), part.values_mut());
        Ok(Box::new(|total| {
            match total {
                Some(total) => {
                    total.values_mut().iter_mut().zip(part.values()).for_each(|(sum, term)| *sum += term)
                }
                None => *total = Some(part),
            }
            Ok(())
        }))
    }

    fn join_parts(&self, cpu: &Cpu, part: &Buffer, whole: &mut Buffer) -> Result<()> {
        let _timer = profile::kernel("all-gather");
        let all = Shape::new(HostCollectives::shard(self).ranks, part.shape.elements());
        let length = whole.shape.elements();
        if all.elements() == length {
            self.all_gather(part.values(), whole.values_mut());
        } else {
            let mut even = Buffer::new(&cpu.arena, all)?;
            self.all_gather(part.values(), even.values_mut());
            whole.values_mut().copy_from_slice(&even.values()[..length]);
        }
        Ok(())
    }
}

fn padded(cpu: &Cpu, values: &[f32], shape: Shape) -> Result<Buffer> {
    let mut buffer = Buffer::new(&cpu.arena, shape)?;
    let (start, rest) = buffer.values_mut().split_at_mut(values.len());
    start.copy_from_slice(values);
    rest.fill(0.0);
    Ok(buffer)
}
