"""CosFace as InsightFace's arcface_torch saves it. It differs from ArcFace only in the loss that trained it."""

from tva.encoders.families import arcface

build = arcface.build
