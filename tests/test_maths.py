import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.transform import Rotation

from umilegs.envs.maths import algebra
from umilegs.envs.maths.kernel import Kernel, fold, for_every_robot, look_up
from umilegs.envs.maths.record import Record, joined, shaped

CPU = torch.device("cpu")


def quats(rotations):
    return torch.tensor(rotations.as_quat(scalar_first=True), dtype=torch.float32)


def test_rotations_agree_with_scipy():
    a, b = Rotation.random(200, 1), Rotation.random(200, 2)
    matrix_a, matrix_b = (algebra.quat_to_matrix(quats(x)) for x in (a, b))
    between = (b * a.inv()).as_rotvec()
    angle = np.linalg.norm(between, axis=1, keepdims=True)
    for ours, truth in [
        (matrix_a, a.as_matrix()),
        (algebra.quat_to_matrix(algebra.quat_product(quats(a), quats(b))), (a * b).as_matrix()),
        (algebra.quat_to_matrix(algebra.quat_from_rotvec(torch.tensor(a.as_rotvec()).float())), a.as_matrix()),
        (algebra.angle_between(matrix_a, matrix_b), angle[:, 0]),
        (algebra.matrix_turn(matrix_a, matrix_b), between / angle * np.sin(angle)),
        (algebra.turn_between(quats(a), -quats(b)), between / angle * 2 * np.sin(angle / 2)),
    ]:
        np.testing.assert_allclose(ours, truth, atol=1e-5)


@pytest.mark.parametrize("pitch", [-0.6, 0, 1, np.pi / 2, 1.8])
def test_a_tool_keeps_its_heading_when_it_points_down(pitch):
    level = Rotation.from_quat([0.5, -0.5, 0.5, -0.5], scalar_first=True)
    tool = torch.tensor((Rotation.from_euler("yz", [pitch, 0.7]) * level).as_matrix()).float()
    np.testing.assert_allclose(algebra.pointing_heading(tool), [np.cos(0.7), np.sin(0.7)], atol=1e-5)


def test_solve_agrees_with_lapack():
    root, right = torch.randn(6, 6), torch.randn(6, 2)
    matrix = root @ root.T + 0.1 * torch.eye(6)
    torch.testing.assert_close(
        algebra.solve(torch.cat([matrix, right], 1)), torch.linalg.solve(matrix, right), atol=1e-3, rtol=1e-3
    )


def test_records_round_trip_through_rows():
    class Inner(Record):
        count: torch.Tensor = shaped()

    class Outer(Record):
        matrix: torch.Tensor = shaped(2, 3)
        inner: Inner

    row = Outer(torch.arange(6.0).view(2, 3), Inner(torch.tensor(7.0))).pack()
    both = Outer.unpack(torch.stack([row, 2 * row]))
    assert len(row) == Outer.width() == 16
    assert both.inner.count.tolist() == [7, 14]
    assert both.matrix[1, 1].tolist() == [6, 8, 10]


@pytest.mark.needs("llvm")
def test_a_kernel_computes_what_torch_does():
    def function(table, x):
        matrix = x[:9].view(3, 3)
        looped = fold(lambda total, row: total * 0.5 + row.tanh(), x[9:12], matrix)
        picked = look_up(table, (x[:2].abs() * 2).floor().clamp(max=4))
        mixed = torch.where((x > 0) & ~(x > 1), x.exp(), 1 - x**3).clamp(-2, 2) / (1 + x.abs()).sqrt()
        return (
            joined(torch.eye(3) @ matrix.T @ matrix, looped, picked, mixed, torch.atan2(x[:6], x[6:]), matrix.amin(1), x.cos()),
        )

    table, rows = torch.randn(5, 8), torch.randn(101, 12)
    rows[0], rows[1, 6:] = 0, 0
    compiled, eager = (for_every_robot(function, CPU, fused, tables=1) for fused in (True, False))
    for inputs in (rows, 2 * rows):  # The second call replays the recording
        torch.testing.assert_close(compiled(table, inputs)[0], eager(table, inputs)[0], atol=2e-5, rtol=2e-5)


@pytest.mark.needs("llvm")
def test_a_kernels_draws_are_independent_and_follow_torchs_seed():
    kernel, rows = Kernel(lambda x: (joined(torch.rand(2), torch.randn(3)),), CPU), torch.zeros(20_000, 8)
    torch.manual_seed(5)
    first, second = kernel(rows)[0][:, :5], kernel(rows)[0][:, :5]
    torch.manual_seed(5)
    assert torch.equal(kernel(rows)[0][:, :5], first)
    assert stats.kstest(first[:, :2].flatten(), "uniform").pvalue > 0.001
    assert stats.kstest(first[:, 2:].flatten(), "norm").pvalue > 0.001
    assert (torch.cat([first, second], 1).T.corrcoef() - torch.eye(10)).abs().max() < 0.03


@pytest.mark.needs("llvm")
def test_an_operation_that_cannot_be_traced_is_named():
    with pytest.raises(RuntimeError) as raised:
        Kernel(lambda x: (x.cumsum(0),), CPU)(torch.zeros(4, 8))
    assert "cumsum" in str(raised.value.__cause__)


@pytest.mark.needs("llvm")
def test_a_kernel_that_is_fed_its_own_results_is_traced_once():
    from umilegs.envs.maths.kernel import Kernel

    kernel, rows = Kernel(lambda a, b: (a + b, a - b), torch.device("cpu")), [(torch.ones(64, 8), torch.ones(64, 8))]
    for _ in range(30):
        rows.append(kernel(*rows[-1]))
    assert kernel.launch.n_recordings == 1 and rows[2][0].unique().tolist() == [2]
