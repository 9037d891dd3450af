from keras_googlenet.cli.main import main

main()
