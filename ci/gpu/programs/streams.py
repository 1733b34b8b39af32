"""Copies through pinned memory on two streams, with events, and asks about the device."""

import torch

side, copied = torch.cuda.Stream(priority=-1), torch.cuda.Event(enable_timing=True)
began = torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))
pinned = torch.arange(6).pin_memory()
with torch.cuda.stream(side):
    on_device = pinned.cuda(non_blocking=True)
    copied.record()
torch.cuda.current_stream().wait_event(copied)
print(on_device.clone().tolist(), pinned.is_pinned(), torch.ones(1).is_pinned())
print(copied.query(), began.elapsed_time(copied) >= 0)
free, total = torch.cuda.mem_get_info()
print(0 < free < total, torch.cuda.get_device_capability(), torch.cuda.device_count())
try:
    torch.empty(2 * total, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    print("out of memory")
