import errno
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxsim
import pytest
import torch
import torchvision

from fastbin._infer.runners.onnxruntime import open_session
from fastbin.export._models.custom import plan_custom
from tests.export import factories, seeded

CLASSIFIER = "tests.export.factories:classifier"
SHAPE = ("--input_shape", "1,3,8,8")


def interface(path):
    session = open_session(path)
    return [(value.name, value.shape) for value in (*session.get_inputs(), *session.get_outputs())]


class TestAnyModel:
    def test_factory_is_exported_with_the_weights_names_and_opset_given(self, run):
        model = factories.classifier().eval()
        model.load_state_dict(seeded.weights(model))
        torch.save(model.state_dict(), "w.pth")
        names = ("--input_name", "x", "--output-names", "y")
        run("export", CLASSIFIER, *SHAPE, *names, "--weight_path", "w.pth", "--opset", 11, "--dynamic_batch")
        assert interface("classifier.onnx") == [("x", ["batch_size", 3, 8, 8]), ("y", ["batch_size", 5])]
        assert onnx.load("classifier.onnx").opset_import[0].version == 11
        images = torch.randn(7, 3, 8, 8)
        [actual] = open_session("classifier.onnx").run(None, {"x": images.numpy()})
        np.testing.assert_allclose(actual, model(images).detach(), atol=1e-5)

    def test_factory_in_the_current_folder_is_found(self, run):
        Path("local_network.py").write_text("import torch\nprint('hello')\nbuild = torch.nn.ReLU\n")
        printed = run("export", "local_network:build", *SHAPE)
        assert interface("build.onnx") == [("input", [1, 3, 8, 8]), ("output", [1, 3, 8, 8])]
        assert "hello" not in printed.out

    def test_several_outputs_are_numbered(self, run):
        run("export", "tests.export.factories:two_outputs", "--input_shape", "2x3x8x8")
        assert interface("two_outputs.onnx")[1:] == [("output1", [2, 3]), ("output2", [2])]

    def test_preset_gives_shape_dtype_and_layout(self, run):
        model = "tests.export.factories:channel_means_of_bytes"
        printed = run("export", model, "--preset", "aipp", "--batch_size", 2, "--save_path", "m.onnx")
        assert open_session("m.onnx").get_inputs()[0].type == "tensor(uint8)"
        assert "--input_format=ND --input_shape=input:2,256,256,3 " in printed.out
        assert printed.out.endswith("fastbin convert IMAGES bins --preset aipp --batch-size 2\n")

    @pytest.mark.parametrize(
        ("name", "options", "last_key"),
        [
            ("squeezenet1_1", {}, "classifier.1.bias"),
            ("googlenet", {"aux_logits": False, "init_weights": False}, "fc.bias"),
            ("lraspp_mobilenet_v3_large", {"weights_backbone": None}, "classifier.high_classifier.bias"),
            (
                "deeplabv3_mobilenet_v3_large",
                {"weights_backbone": None, "aux_loss": True},
                "classifier.4.bias",
            ),
        ],
    )
    def test_torchvision_model_takes_its_class_count_from_the_checkpoint(self, tmp_path, name, options, last_key):
        tensors = torchvision.models.get_model(name, num_classes=7, **options).state_dict()
        torch.save(tensors, tmp_path / "w.pth")
        asked = {"transform_input": False} if name == "googlenet" else {}
        plan = plan_custom(name, weight_path=tmp_path / "w.pth", input_shape=[(1, 3, 64, 64)], **asked)
        assert torch.equal(plan.model.state_dict()[last_key], tensors[last_key])

    def test_densenet_loads_from_the_published_spelling(self, tmp_path):
        tensors = torchvision.models.densenet121().state_dict()
        old = {key.replace(".norm1.", ".norm.1.").replace(".conv2.", ".conv.2."): t for key, t in tensors.items()}
        torch.save(old, tmp_path / "w.pth")
        plan = plan_custom("densenet121", weight_path=tmp_path / "w.pth", input_shape=[(1, 3, 64, 64)])
        torch.testing.assert_close(plan.model.state_dict(), tensors, rtol=0, atol=0)


class TestSimplify:
    @pytest.mark.parametrize(
        ("flags", "checks"), [((), [3]), (("--simplify", "True"), [3]), (("--simplify", "False"), [])]
    )
    def test_runs_with_three_checks_unless_false(self, run, monkeypatch, flags, checks):
        seen, simplify = [], onnxsim.simplify

        def record(model, **options):
            seen.append(options["check_n"])
            return simplify(model, **options)

        monkeypatch.setattr(onnxsim, "simplify", record)
        run("export", CLASSIFIER, *SHAPE, *flags)
        assert seen == checks

    def test_fusions_that_fail_its_check_are_left_out(self, run, monkeypatch):
        simplify = onnxsim.simplify

        def spoil_fusions(model, **options):
            simplified, unchanged = simplify(model, **options)
            if options["perform_optimization"]:
                zeroed_weights(simplified)
            return simplified, unchanged and not options["perform_optimization"]

        monkeypatch.setattr(onnxsim, "simplify", spoil_fusions)
        assert "only constants are folded" in run("export", CLASSIFIER, *SHAPE).err

    def test_outputs_of_its_checks_do_not_keep_their_sessions_memory(self, run, monkeypatch):
        outputs, run_model = [], onnxsim.backend.run_model

        def record(*arguments, **options):
            result = run_model(*arguments, **options)
            outputs.extend(result.values())
            return result

        monkeypatch.setattr(onnxsim.backend, "run_model", record)
        run("export", CLASSIFIER, *SHAPE)
        assert [output.flags.owndata for output in outputs] == [True] * 6


def newer_opset(model):
    model.opset_import[0].version += 1


def renamed_input(model):
    model.graph.input[0].name = model.graph.node[0].input[0] = "other"


def renamed_output(model):
    model.graph.output[0].name = model.graph.node[-1].output[0] = "other"


def fixed_batch(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1


def dangling_input(model):
    model.graph.node[0].input[0] = "nowhere"


def zeroed_weights(model):
    model.graph.initializer[0].raw_data = bytes(len(model.graph.initializer[0].raw_data))


class TestFailedCheckLeavesTheEarlierFile:
    @pytest.fixture
    def fail(self, run, tmp_path):
        def export(model, *flags):
            Path("m.onnx").write_bytes(b"earlier")
            printed = run(
                "export", model, *SHAPE, "--save_path", "m.onnx", "--opset", 13, "--overwrite", *flags, code=1
            )
            assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("m.onnx", b"earlier")]
            assert printed.out == ""
            assert "fastbin: m.onnx was not written." in printed.err
            return printed.err

        return export

    @pytest.mark.parametrize(
        ("damage", "message"),
        [
            (newer_opset, "opsets: [14] in the file, [13] wanted"),
            (renamed_input, "input names: ['other'] in the file"),
            (renamed_output, "output names: ['other'] in the file"),
            (fixed_batch, "input axes: [1, 3, 8, 8] in the file"),
            (dangling_input, "ValidationError"),
            (zeroed_weights, "output 'output' differs from PyTorch's"),
        ],
    )
    def test_when_the_graph_is_damaged_on_the_way(self, fail, monkeypatch, damage, message):
        monkeypatch.setattr(onnxsim, "simplify", lambda model, **_: (damage(model) or model, True))
        assert message in fail(CLASSIFIER, "--dynamic_batch")

    def test_when_onnxsim_reports_a_difference(self, fail, monkeypatch):
        monkeypatch.setattr(onnxsim, "simplify", lambda model, **_: (model, False))
        assert "gives different outputs from the original. Try --simplify False" in fail(CLASSIFIER)

    def test_when_the_disk_is_full(self, fail, monkeypatch):
        def no_space(*_):
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(onnx, "save", no_space)
        assert "No space left on device. Check the free space" in fail(CLASSIFIER)

    @pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
    @pytest.mark.parametrize(
        ("factory", "flags", "message"),
        [
            ("traced_wrongly", ("--simplify", "False"), "differs from PyTorch's by 1,"),
            ("batch_baked_in", ("--dynamic_batch",), "differs from PyTorch's"),
            ("unsupported_operator", (), "aten::lgamma"),
            ("exits_when_traced", (), "SystemExit"),
        ],
    )
    def test_when_the_model_cannot_be_traced(self, fail, factory, flags, message):
        assert message in fail(f"tests.export.factories:{factory}", *flags)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("retinamask",), "retinamask needs its checkpoint"),
        (("bit", "--weight_path", "absent.pth"), "absent.pth does not exist"),
        (("bit", "--weight_path", "w.pth", "--opset", 11), "bit does not take --opset"),
        (("facenet", "--weight_path", "w.pth"), "w.pth does not fit FaceNet"),
        (("facenet", "--weight_path", "w.pth", "--save_path", "./w.pth"), "is an input of this call"),
        (("retinamsk",), "Did you mean retinamask"),
        (("resnet18", *SHAPE), "resnet18 needs its weights"),
        (("resnet18", "--weight_path", "w.pth"), "Give --input_shape 1,3,224,224 or a --preset"),
        (("ssd300_vgg16", *SHAPE), "give MODULE:FACTORY"),
        (("absent_module:build", *SHAPE), "No module named 'absent_module'"),
        (("tests.export.factories:broken", *SHAPE), "failed (ValueError: no such variant)"),
        (("tests.export.factories:exits", *SHAPE), "failed (SystemExit)"),
        (("tests.export.factories:exits_when_run", *SHAPE), "(SystemExit)"),
        ((CLASSIFIER, "--input_shape", "1,3,99999999,99999999"), "exceeds the limit of 1 GiB"),
        ((CLASSIFIER, "--preset", "imagenet", "--batch_size", 10**20, "--dynamic_batch"), "or 1,000,000 samples"),
        (("retinamask", "--weight_path", "w.pth", "--input_size", 32 * 10**6), "exceeds the limit of 1 GiB"),
        ((CLASSIFIER, *SHAPE, "--input_name", "a,b"), "--input_name gives 2 for 1 of the model's inputs"),
        ((CLASSIFIER, *SHAPE, "--state_dict", "ema"), "Give the file with --weight_path"),
        (("builtins:dict", *SHAPE), "returned dict. It must return a torch.nn.Module"),
        (("tests.export.factories:diverged", *SHAPE), "holds NaN or infinity in PyTorch"),
        ((CLASSIFIER, "--input_shape", "1,4,8,8"), "does not run on a float32 input of 1x4x8x8"),
        ((CLASSIFIER, "--input_shape=-1,3,8,8"), "with a number for every axis"),
        ((CLASSIFIER, *SHAPE, "--batch_size", 2), "--batch_size is 2 but --input_shape starts with 1"),
        (
            (CLASSIFIER, *SHAPE, "--preset", "imagenet"),
            "1x3x8x8 but preset imagenet makes samples of 3x224x224",
        ),
        ((CLASSIFIER, "--preset", "facenet"), "Give --input_shape as well"),
        ((CLASSIFIER, *SHAPE, "--output_names", "a,b"), "gives 2 names and the model returns 1"),
        ((CLASSIFIER, *SHAPE, "--output_names", "input"), "a name occurs twice"),
        ((CLASSIFIER, *SHAPE, "--opset", 99), "Give one from 7 to 23"),
        ((CLASSIFIER, *SHAPE, "--simplify", "maybe"), "'maybe' is neither True nor False"),
        ((CLASSIFIER, *SHAPE, "--save_path", "."), ". is a folder"),
        ((CLASSIFIER, *SHAPE, "--save_path", "w.pth/m.onnx"), "cannot write in"),
    ],
)
def test_wrong_call_is_refused_and_writes_nothing(run, tmp_path, arguments, message):
    torch.save({"weight": torch.zeros(1)}, "w.pth")
    assert message in run("export", *arguments, code=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["w.pth"]


def test_stdout_is_only_commands_and_the_users_text_stays_text(run):
    path = "new folder/it's $(a); b.onnx"
    printed = run("export", CLASSIFIER, *SHAPE, "--save_path", path, "--soc_version", "Ascend910B")
    assert Path(path).is_file()
    assert [words for line in printed.out.splitlines() if (words := shlex.split(line, comments=True))] == [
        [
            "atc",
            "--framework=5",
            f"--model={path}",
            f"--output={path.removesuffix('.onnx')}",
            "--input_format=NCHW",
            "--input_shape=input:1,3,8,8",
            "--soc_version=Ascend910B",
        ],
        ["fastbin", "convert", "IMAGES", "bins", "--transform", "MODULE:NAME"],
    ]


@pytest.mark.parametrize(
    ("absent", "arguments"),
    [
        ("torch", ["export", "bit", "--weight_path", "w.pth"]),
        ("onnxruntime", ["infer", "m.onnx", "bins", "out"]),
    ],
)
def test_without_the_extra_the_message_says_what_to_install(absent, arguments):
    script = f"import sys; sys.modules[{absent!r}] = None; from fastbin._cli import main; sys.exit(main())"
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    assert result.returncode == 2
    assert result.stderr.startswith(f"fastbin: this needs the [{arguments[0]}] extra")
    assert "pip install" in result.stderr
