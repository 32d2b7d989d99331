cclo_test = executable(
  'cclo-test',
  files('card_test.cpp', 'model_test.cpp', 'proof.cpp')
  + (has_emulator ? files('emulator_test.cpp', 'stand_in.cpp') : [])
  + (has_xrt ? files('xrt_test.cpp') : []),
  dependencies: [support_dep, cclo_driver, dl],
  override_options: one_unit,
)
