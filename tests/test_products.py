import pytest
import torch

from layerwise.ops import products


@pytest.mark.parametrize("narrow", [False, True])
def test_either_route_gives_the_plain_products_and_gradients(monkeypatch, narrow):
    monkeypatch.setattr(products, "blas_is_narrow", lambda: narrow)
    torch.manual_seed(0)
    rows, weight, bias = (
        torch.randn(*s, requires_grad=True) for s in [(128, 400), (300, 400), (300,)]
    )
    codes = torch.randn(128, 300)
    assert products.is_large_product(rows, weight.numel())
    found = products.product(rows, weight, bias)
    pairs = [
        (found, rows @ weight.T + bias),
        (products.product_back(codes, weight), codes @ weight),
        (products.outer_sum(codes, rows), codes.T @ rows),
        *zip(
            torch.autograd.grad(found, (rows, weight, bias), codes),
            (codes @ weight, codes.T @ rows, codes.sum(0)),
            strict=True,
        ),
    ]
    for ours, plain in pairs:
        torch.testing.assert_close(ours, plain, atol=1e-3, rtol=1e-4)
