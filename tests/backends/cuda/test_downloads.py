import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_rf.backends.cuda.downloads import KeptDownloads


@pytest.fixture
def downloads(device):
    return KeptDownloads(device)


def test_a_slice_of_a_download_is_not_uploaded_again(device, downloads):
    vector = device.upload(np.arange(10, dtype=np.int32))
    part = downloads.download(vector)[3:7]
    assert device.address(downloads.upload(part)) == device.address(vector[3:7])


@pytest.mark.parametrize(
    "view",
    [lambda a: a[2:5], lambda a: a[::-1], lambda a: a[::2], lambda a: a.view(np.uint16)],
    ids=["slice", "reversed", "strided", "another dtype"],
)
def test_any_view_of_a_download_arrives_as_it_is(device, downloads, view):
    host = view(downloads.download(device.upload(np.arange(10, dtype=np.int32))))
    assert_array_equal(device.download(downloads.upload(host)), host, strict=True)


def test_the_host_copy_is_freed_with_its_last_user(device, downloads):
    host = weakref.ref(downloads.download(device.upload(np.arange(10))))
    assert host() is None
    # This may well have the freed copy's address.
    other = np.arange(10, 20)
    assert_array_equal(device.download(downloads.upload(other)), other)
