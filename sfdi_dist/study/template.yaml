# An SFDI study. Paths start from this file, and may be s3://. When it is filled in, run `sfdi check` on it.

wavelengths_nm: [490, 550, 600, 700]        # in the order of the frames
frequencies_per_mm: [0, 0.15]               # two or more, in the order of the frames
phases: 3
# pixel_size_mm: 0.125                      # needed for training and margin maps
# refractive_index: 1.4                     # the tissue's
# gamma: 1.9                                # the tissue's; needed with only two frequencies, one of them 0.5 or more
# polarisers: crossed
# saturation: 4095                          # the camera's highest count
# dark: dark.tif                            # matters where the light at fx = 0 is flat
# axes: [y, x, wavelength, frequency, phase]        # where frames do not run wavelength, frequency, phase
# binary: {shape: [520, 696], dtype: float32}       # for files without a header

references:                                 # one for each day, if you have them
  phantom:
    images: phantom/*.tif                   # a stack, a folder, a glob, or "ph_{wavelength}_{frequency}_{phase}.png"
    properties: phantom.csv                 # columns wavelength, mua, musp, and optionally n and gamma
    # exposure_ms: 20                       # give it for both reference and sample, or for neither

# For training:
# classes: [adipose, connective, carcinoma]
# malignant: [carcinoma]
# aliases: {Tumor: carcinoma}               # other names for classes, such as QuPath's
# view: surface                             # of a lump, or a `slice` through it

samples:                                    # or a CSV or .xlsx table with these columns, or a glob: inbox/*.tif
  - sample: first
    images: sample/*.tif
    # patient: P001
    # specimen: P001-left                   # the lump, if several scans show its faces
    # labels: labels.png                    # 0 unlabelled, k the k-th class; or QuPath's GeoJSON; or use `masks`
