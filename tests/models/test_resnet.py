import torch
from torch import nn

from confide.data.pretrained.resnet import FrozenBatchNorm, ResNet18


def test_the_full_width_has_timms_weights_and_names():
    with torch.device("meta"):
        network = ResNet18(2, 3)
    assert sum(map(torch.numel, network.parameters())) == 11_176_512
    assert {"conv1.weight", "layer2.0.downsample.1.bias", "layer4.1.bn2.weight"} < set(network.state_dict())


def test_frozen_batch_norm_is_a_trained_one_at_rest():
    torch.manual_seed(0)
    trained, frozen = ResNet18(2, 3, 4, nn.BatchNorm2d), ResNet18(2, 3, 4, FrozenBatchNorm)
    images = torch.randn(5, 3, 40, 33) + 1
    trained(images)
    frozen.load_state_dict(trained.state_dict())
    assert torch.allclose(frozen.train()(images[:2]), trained.eval()(images)[:2], atol=1e-6)
