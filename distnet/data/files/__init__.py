"""A user's own data: images, arrays, volumes and tables, here or at fsspec URLs.

`readers` picks a `Source` for the files, and `assembly` makes a data set of any source.
"""

from distnet.data.files.images.writing import mask_file
from distnet.data.files.objects import from_objects
from distnet.data.files.opening import from_files, read_inputs, read_inputs_and_ids

__all__ = ["from_files", "from_objects", "mask_file", "read_inputs", "read_inputs_and_ids"]
