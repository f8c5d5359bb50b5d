"""A profile's `shared` folder and `instructions`, through the SDK and the command."""

from click.testing import CliRunner

import kernelgateway
from kernelgateway.cli import main


def test_the_model_is_told_of_shared_files_and_a_replay_names_those_that_changed(tmp_path):
    (house := tmp_path / "house").mkdir()
    (house / "rates.py").write_text("VAT = 0.19")
    (house / "regions.csv").write_text("north")
    config, data, notebook = tmp_path / "gateway.toml", tmp_path / "data", tmp_path / "a.ipynb"
    config.write_text(
        f'backend = "local"\ndata_dir = "{data}"\n'
        f'[profiles.default]\nshared = "{house}"\ninstructions = "Amounts are net."\n'
    )
    with kernelgateway.connect(config=config, data_dir=data) as conversation:
        assert (
            "Amounts are net.\nShared files (read-only): '/shared/rates.py', '/shared/regions.csv'."
            " Their modules can be imported by name."
        ) in conversation.tool_description()
        assert conversation.run("import rates; rates.VAT").value == "0.19"
        conversation.notebook(notebook)

    (house / "rates.py").write_text("VAT = 0.21")
    words = ["replay", notebook, "--config", config, "--out", tmp_path / "out"]
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert "These shared files are not as recorded: '/shared/rates.py'." in result.output
    assert result.exit_code == 1 and "different" in result.output
