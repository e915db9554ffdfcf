model:
  default: vendor/model
