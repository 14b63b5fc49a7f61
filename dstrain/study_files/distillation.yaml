# The route to a good Mask-Predict model: it starts from a teacher, and learns that teacher's
# translations, which vary less than people's do.
stages:
  teacher: {recipe: translate-base, settings: {model.decoder_layers: 4}}  # The student's shape.
  translations: {distil: teacher}
  student: {recipe: mask-predict-base, init: teacher, data: translations}
systems:
  Teacher: {stage: teacher}
  Mask-Predict: {stage: student}
