import errno
import os

import pytest

from lingo import errors, fs


def test_a_failure_leaves_the_old_file_and_no_draft(tmp_path):
  fs.WriteText(file := tmp_path / 'a', 'old')
  with pytest.raises(errors.RunError, match='disk full'), fs.Publishing(file) as draft:
    draft.write_text('new')
    raise OSError(errno.ENOSPC, 'No space left on device')
  assert (os.listdir(tmp_path), file.read_text()) == (['a'], 'old')


def test_a_file_keeps_its_mode_and_its_link(tmp_path):
  (file := tmp_path / 'a').touch(0o640)
  (link := tmp_path / 'link').symlink_to(file)
  fs.WriteText(link, 'new')
  assert (link.is_symlink(), file.read_text()) == (True, 'new')
  assert file.stat().st_mode & 0o777 == 0o640


def test_a_folder_replaces_a_folder(tmp_path):
  for name in 'old', 'new':
    with fs.Publishing(tmp_path / 'out') as draft:
      draft.mkdir()
      (draft / name).touch()
  assert (os.listdir(tmp_path), os.listdir(tmp_path / 'out')) == (['out'], ['new'])


def test_a_failed_read_is_not_blamed_on_the_write(tmp_path):
  with pytest.raises(FileNotFoundError), fs.Publishing(tmp_path / 'out'):
    (tmp_path / 'absent').read_text()


def test_a_pipe_is_not_replaced(tmp_path):
  os.mkfifo(tmp_path / 'pipe')
  with pytest.raises(errors.UserError, match='not an ordinary file'):
    fs.WriteText(tmp_path / 'pipe', 'text')


def test_a_folder_that_refuses_fsync_is_still_written_to(tmp_path, monkeypatch):
  def Refuse(descriptor):
    if os.path.isdir(descriptor):
      raise OSError(errno.EINVAL, 'Invalid argument')

  monkeypatch.setattr(os, 'fsync', Refuse)
  fs.WriteText(tmp_path / 'a', 'text')
  assert (tmp_path / 'a').read_text() == 'text'
