defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: halfcheetah-random-v2}
critics: {count: 6}
window: {stride: 2}
eta: 0.0
