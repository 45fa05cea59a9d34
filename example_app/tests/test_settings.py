from example_app import create_app
from flask_jobs.secrets import loaded_files


def test_the_secret_key_is_stored_encrypted_and_survives_a_restart(app, instance):
    [file] = loaded_files(app)

    assert file.section("secrets").encrypted
    assert len(app.secret_key) == 64
    assert app.secret_key not in (instance / "config.toml").read_text()
    assert create_app(TESTING=True).secret_key == app.secret_key


def test_each_copy_of_the_shop_has_its_own_secret_key(app, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_INSTANCE", str(tmp_path / "other"))

    assert create_app(TESTING=True).secret_key != app.secret_key
