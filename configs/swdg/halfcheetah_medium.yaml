defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: halfcheetah-medium-v2}
critics: {count: 6}
window: {stride: 2}
