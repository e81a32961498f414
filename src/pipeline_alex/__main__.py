from pipeline_alex.cli import main

if __name__ == "__main__":
    main()
