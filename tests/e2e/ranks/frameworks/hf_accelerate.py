import torch
from accelerate import Accelerator

from common import network, report, samples

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
model = network()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = torch.utils.data.DataLoader(samples(30), batch_size=4, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
seen = 0
for batch in loader:
    with accelerator.accumulate(model):
        accelerator.backward(model(batch).square().mean())
        optimizer.step()
        optimizer.zero_grad()
    seen += len(accelerator.gather_for_metrics(batch))
assert seen == 30
report(model.parameters())
accelerator.end_training()
